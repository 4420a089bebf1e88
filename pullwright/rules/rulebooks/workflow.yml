# Rules for GitHub workflows and actions. A setting's name is its path, such as `jobs.test.steps.run`.
# `run` also gets the shell's rules.

parts:
  # Fields whose text anyone with an account can choose.
  untrusted: |
    github\.(?:head_ref|event\.(?:
      (?:issue|pull_request|discussion)\.(?:title|body)|(?:comment|review|review_comment)\.body
      |pull_request\.head\.(?:ref|label|repo\.(?:default_branch|description|homepage))
      |(?:(?:workflow_run\.)?head_commit|commits(?:\.\*|\[\d+\]))\.(?:message|(?:author|committer)\.(?:name|email))
      |workflow_run\.(?:head_branch|display_title)|pages(?:\.\*|\[\d+\])\.page_name))
  # As the expression's result, not in a test such as contains(...) or ==.
  filled_in: |
    \$\{\{\s*(?:[^{}]*(?:\|\||&&)\s*)?(?:(?:toJSON|toJson|join)\(\s*|format\('[^']*',[^()]*)?{{untrusted}}\s*(?:[,)][^{}=]*)?(?:\}\}|\|\|)
    |\$\{\{\s*toJ(?:SON|son)\(\s*github(?:\.event(?:\.(?:issue|pull_request|comment))?)?\s*\)
  head: 'github\.head_ref|pull_request\.(?:head\.(?:sha|ref)|merge_commit_sha)|workflow_run\.head_(?:sha|branch)|refs/pull/'
  privileged: '(?m:^[^#\n]*\bpull_request_target\s*(?:[:,\]]|$)|^\s+workflow_run\s*:)'

rules:
  - id: workflow-script-injection
    title: Untrusted text is pasted into a script
    cwe: 78
    severity: high
    explanation: The expression is filled in before the script runs, so a title, comment or branch name can hold commands.
    fix: Put the expression in `env`, and use the variable in quotes.
    find: 'github\b'
    each: true
    checks:
      - &script {setting: '{{owner}}(?:run|with\.script)|script', has: '{{filled_in}}', not_named: '(?:^|\.)(?:env|outputs|with)\.run$'}
      - {<<: *script, has: '\$\{\{\s*github\.event\S*\[''(?:title|body|message|head_branch)''\]\s*\}\}'}
    matches:
      - "- run: echo ${{ github.event['issue']['title'] }}"
      - "steps:\n  - run: echo \"${{ github.event.issue.title }}\""
      - "steps:\n  - name: a\n    run: |\n      make\n      # on ${{ github.head_ref }}"
      - "- uses: actions/github-script@v7\n  with:\n    script: |\n      const body = `${{ github.event.comment.body }}`"
      - "- run: echo ${{ github.head_ref || github.ref_name }}"
    passes:
      - "- run: echo \"$TITLE\"\n  env:\n    TITLE: ${{ github.event.issue.title }}"
      - "- run: echo ${{ github.event.pull_request.number }}"
      - "- run: echo ${{ contains(github.event.issue.title, 'bug') }}"
      - "- run: make # ${{ github.head_ref }}"
      - "# - run: echo ${{ github.head_ref }}"
      - "- if: github.head_ref == 'a'\n  run: make"

  - id: workflow-untrusted-checkout
    title: A privileged workflow checks out the pull request's code
    cwe: 829
    severity: critical
    explanation: With `pull_request_target` or `workflow_run`, a fork's code runs with the repository's secrets and a token that can write.
    fix: Use `pull_request` to run a contributor's code, and keep this workflow to the base branch.
    find: '\bref\b|checkout|pull_request_target'
    checks:
      - &checkout {setting: '{{owner}}with\.ref', value: '{{head}}', file_has: '{{privileged}}', file_lacks: 'head(?:\.repo|_repository)\.full_name\s*==|workflow_run\.event\s*==\s*.push'}
      - {<<: *checkout, setting: '{{owner}}with', value: '^\{.*\bref:.*{{head}}'}
      - {setting: '{{owner}}run', has: 'gh pr checkout|git (?:checkout|switch)\s[^\n]*{{head}}', file_has: '{{privileged}}'}
      # The trigger may be the new part.
      - {setting: 'on(?:\.pull_request_target)?', has: '^on["'']?:[^\n]*pull_request_target|^pull_request_target', file_has: '\bref:[^\n]*{{head}}', file_lacks: 'head\.repo\.full_name\s*=='}
    one_a_file: true
    matches:
      - "on: pull_request_target\njobs:\n  a:\n    steps:\n      - uses: actions/checkout@v4\n        with:\n          ref: ${{ github.event.pull_request.head.sha }}"
      - "on:\n  pull_request_target:\njobs:\n  a:\n    steps:\n      - run: gh pr checkout 1"
      - "on: [pull_request_target]\njobs:\n  a:\n    steps:\n      - with: {ref: '${{ github.head_ref }}'}"
    passes:
      - "on: pull_request\njobs:\n  a:\n    steps:\n      - uses: actions/checkout@v4\n        with:\n          ref: ${{ github.event.pull_request.head.sha }}"
      - "on: pull_request_target\njobs:\n  a:\n    steps:\n      - uses: actions/checkout@v4"

  - id: workflow-all-permissions
    title: The workflow's token may write everything
    cwe: 250
    severity: medium
    explanation: Any step or action that is taken over can push code and publish releases.
    fix: List only the permissions that the job needs.
    find: 'write-all'
    checks: [{setting: '{{owner}}permissions', value: '^["'']?write-all'}]
    matches: ['permissions: write-all']
    passes: ["permissions:\n  contents: write", 'permissions: read-all # not write-all']
