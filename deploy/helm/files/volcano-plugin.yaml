# The chart adds extender.urlPrefix. Its place is straight after the predicates plugin.
name: extender
arguments:
  extender.predicateVerb: predicate
  extender.prioritizeVerb: prioritize
  extender.jobEnqueueableVerb: jobEnqueueable
  extender.httpTimeout: 1s
  extender.ignorable: false
