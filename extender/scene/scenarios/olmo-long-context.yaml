# OLMo 3 32B's long-context stage on 1,024 H100s, after Ai2's published script: context parallel 8,
# with shard groups of 64 that take in the context ranks. torchtitan stands in for OLMo-core.
model: olmo-3-32b
framework: torchtitan
seqLen: 65536
microBatch: 1
globalBatch: 128
recompute: full
compile: true
parallelism: {cp: 8, dp: 128, shard: 64}
