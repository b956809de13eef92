# An open node: each document has its own number of pages, and a quarter of them may fail.
- _id: read-pages
  expectedBranchCount: null
  maxFailures: 25%
  timeoutSeconds: 600
  combine: append
