from tdjepa_ray.cli import main

main()
