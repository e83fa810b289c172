# The chart adds extender.urlPrefix.
name: extender
arguments:
  extender.predicateVerb: predicate
  extender.prioritizeVerb: prioritize
  extender.jobEnqueueableVerb: jobEnqueueable
  extender.httpTimeout: 1s
  extender.ignorable: false
