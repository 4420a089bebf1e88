# The least that Pullwright needs from GitHub. It never asks for `workflows`, so GitHub itself refuses any
# push of ours that would change a workflow file.
name: Pullwright
description: Reviews pull requests, and turns issues labelled `agent` into tested draft pull requests.
public: false
default_permissions:
  metadata: read # who has write access
  contents: write # fetch code; push agent/ branches
  pull_requests: write # post reviews; open draft pull requests
  issues: write # read the task; keep the status comment
  checks: write # report each review's result
default_events:
  - issues
  - pull_request
