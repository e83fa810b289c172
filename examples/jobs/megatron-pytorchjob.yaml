# Mixtral 8x7B with no annotation: the spec is read from Megatron's flags.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: mixtral
spec:
  nprocPerNode: "8"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &trainer
        spec:
          schedulerName: xpu-scheduler
          containers:
            - name: pytorch
              image: example.com/megatron
              env:
                - {name: SEQ_LEN, value: "4096"}
              command: [bash, -c]
              args:
                - |
                  MODEL="--num-layers 32 --hidden-size 4096 --ffn-hidden-size 14336
                    --num-attention-heads 32 --group-query-attention --num-query-groups 8
                    --swiglu --normalization RMSNorm --position-embedding-type rope
                    --untie-embeddings-and-output-weights --disable-bias-linear
                    --hidden-dropout 0 --num-experts 8 --moe-router-topk 2 --vocab-size 32000"
                  torchrun pretrain_gpt.py $MODEL --bf16 \
                    --seq-length $SEQ_LEN --micro-batch-size 1 --global-batch-size 256 \
                    --pipeline-model-parallel-size 4 --expert-model-parallel-size 8 \
                    --use-distributed-optimizer
              resources:
                limits:
                  nvidia.com/gpu: 8
    Worker:
      replicas: 7
      template: *trainer
