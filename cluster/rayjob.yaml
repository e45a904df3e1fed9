# One command on a cluster of its own, for KubeRay 1.7. Fill in each YOUR_ value (see docs/cluster.md), then:
#   kubectl apply --filename cluster/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: tdjepa
spec:
  entrypoint: tdjepa sweep /etc/tdjepa/sweep.yaml --out s3://YOUR_BUCKET/sweep
  backoffLimit: 3  # each retry gets a new cluster, and continues what is stored
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 600
  rayClusterSpec:
    rayVersion: 2.61.0
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    autoscalerOptions: {version: v2, idleTimeoutSeconds: 300}
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}  # keeps the head free for the command's own process
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: ray
              image: &image YOUR_REGISTRY/tdjepa-ray:0.1.0
              envFrom: &credentials
                - secretRef: {name: tdjepa-storage, optional: true}
              volumeMounts:
                - {name: sweep, mountPath: /etc/tdjepa}
              resources:
                limits: {cpu: "4", memory: 16Gi}
          volumes:
            - name: sweep
              configMap: {name: tdjepa-sweep}
    workerGroupSpecs:
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 8
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "6", memory: 24Gi, nvidia.com/gpu: "1"}
            tolerations:
              - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
      - groupName: cpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            restartPolicy: Never
            containers:
              - name: ray
                image: *image
                envFrom: *credentials
                resources:
                  limits: {cpu: "14", memory: 48Gi}
