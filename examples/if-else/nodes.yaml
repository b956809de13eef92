# A ticket takes one of two paths. The path that is not taken reports "skipped".
- _id: triage
  timeoutSeconds: 3600
  inputNodes:
    - {nodeId: page-on-call}
    - {nodeId: file-in-queue}
  combine: append
