# A dense 70B model on 256 H100s. Tensor groups stay inside a node; stages cross racks.
model: llama-3.1-70b
framework: megatron
seqLen: 8192
microBatch: 1
globalBatch: 512
recompute: selective
parallelism: {tp: 8, pp: 4, dp: 8, zero: 1}
