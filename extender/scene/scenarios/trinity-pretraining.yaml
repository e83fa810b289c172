# Arcee's Trinity Large, a 400B mixture of experts, on 2,048 B300s: experts split inside a node,
# and shard groups of 128. The batch and the recompute policy are our choice.
model: trinity-large
framework: torchtitan
seqLen: 8192
microBatch: 1
globalBatch: 2048
recompute: selective
optimizer: muon
parallelism: {ep: 8, dp: 2048, shard: 128}
