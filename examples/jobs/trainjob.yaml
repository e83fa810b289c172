# A TrainJob has no pod template of its own, so the annotation reaches the pods through a patch.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: qwen-32b
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    image: example.com/torchtitan
    numNodes: 8
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 8
  runtimePatches:
    - manager: example.com/training
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      metadata:
                        annotations:
                          xpu-extender.io/training: |
                            model: qwen3-32b
                            framework: torchtitan
                            seqLen: 8192
                            globalBatch: 256
                            recompute: full
