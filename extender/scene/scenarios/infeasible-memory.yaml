# A 70B model with nothing sharded, on one node of eight H100s. It cannot fit.
model: llama-3.1-70b
framework: megatron
seqLen: 8192
microBatch: 1
globalBatch: 64
parallelism: {dp: 8, zero: 0}
