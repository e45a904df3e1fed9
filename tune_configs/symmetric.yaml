# The paper's Table 3 and Figure 3 (right). In Table 1's folder, the td-jepa trials are found finished.
title: One encoder or two
sweeps: table1.yaml
methods: [td-jepa, td-jepa-sym, td-jepa-contrastive]
