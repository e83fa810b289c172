# A bare spec: the text of the xpu-extender.io/training annotation.
#   xpu-extender plan examples/jobs/llama-70b.yaml --device h100-80gb
model: llama-3.1-70b
framework: megatron
seqLen: 8192
microBatch: 1
globalBatch: 512
recompute: selective
parallelism: {tp: 4, pp: 2, dp: 8, zero: 1}
