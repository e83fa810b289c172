# Llama 3.1 8B under torchtitan, FSDP over two pods of eight devices. dp is left to the Job's size.
apiVersion: v1
kind: Service
metadata:
  name: llama-8b
spec:
  clusterIP: None
  selector:
    batch.kubernetes.io/job-name: llama-8b
---
apiVersion: batch/v1
kind: Job
metadata:
  name: llama-8b
spec:
  completionMode: Indexed
  completions: 2
  parallelism: 2
  template:
    metadata:
      annotations:
        xpu-extender.io/training: |
          model: llama-3.1-8b
          framework: torchtitan
          seqLen: 8192
          globalBatch: 64
    spec:
      schedulerName: xpu-scheduler
      subdomain: llama-8b
      restartPolicy: Never
      containers:
        - name: trainer
          image: example.com/torchtitan
          command: [torchrun, --nnodes=2, --nproc-per-node=8, "--node-rank=$(JOB_COMPLETION_INDEX)",
                    --master-addr=llama-8b-0.llama-8b, -m, torchtitan.train]
          resources:
            limits:
              nvidia.com/gpu: 8
