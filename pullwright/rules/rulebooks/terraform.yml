# Rules for Terraform. A setting's name is its path, such as `aws_security_group.ingress.cidr_blocks`.

parts:
  everyone: '"(?:0\.0\.0\.0/0|::/0|\*|Internet)"'
  # Remote log-in, databases, or every port.
  private_port: |
    (?:from_port|destination_port_range)\s*=\s*"?(?:22|23|3389|3306|5432|1433|6379|27017|9200|2375|\*)["\s]
    |to_port\s*=\s*65535|protocol\s*=\s*"(?:-1|all)"|ports\s*=\s*\[[^\]]*"(?:22|3389|3306|5432)"

rules:
  - id: terraform-open-ingress
    title: A private port is open to the internet
    cwe: 284
    severity: high
    explanation: Anyone can reach a port that is meant for log-in or a database.
    fix: Allow only the addresses or security groups that need it.
    find: 'cidr|source_ranges|source_address_prefix'
    checks:
      - {setting: '.*ingress.*\.(?:(?:ipv6_)?cidr_blocks|cidr_ipv[46])|ingress\.cidr_blocks|.*source_ranges', value: '{{everyone}}', near: '{{private_port}}', not_near: '\bdeny\s*\{'}
      - {setting: '{{owner}}(?:(?:ipv6_)?cidr_blocks|source_address_prefix)', value: '{{everyone}}', near: '{{private_port}}', not_near: '(?i:egress|outbound|"deny")', not_named: 'egress|^cidr_blocks$'}
    matches:
      - "resource \"aws_security_group\" \"a\" {\n  ingress {\n    from_port = 22\n    cidr_blocks = [\n      \"0.0.0.0/0\",\n    ]\n  }\n}"
      - "resource \"aws_security_group_rule\" \"a\" {\n  type = \"ingress\"\n  cidr_blocks = [\"0.0.0.0/0\"]\n  from_port = 5432\n}"
    passes:
      - "resource \"aws_security_group\" \"a\" {\n  ingress {\n    from_port = 443\n    cidr_blocks = [\"0.0.0.0/0\"]\n  }\n  ingress {\n    from_port = 22\n    cidr_blocks = [\"10.0.0.0/8\"]\n  }\n}"
      - "resource \"aws_security_group\" \"a\" {\n  egress {\n    protocol = \"-1\"\n    cidr_blocks = [\"0.0.0.0/0\"]\n  }\n}"

  - id: terraform-public-data
    title: Stored data is open to the public
    cwe: 732
    severity: high
    explanation: Anyone on the internet can reach this bucket or database.
    fix: Keep it private, and serve public files through a CDN or signed addresses.
    find: '\bacl\b|publicly_accessible|\bmembers?\b|container_access_type'
    checks:
      - {setting: '{{owner}}acl', value: '^"public-read(?:-write)?"'}
      - {setting: '{{owner}}publicly_accessible', value: '^true\b'}
      - {setting: 'google_(?:storage|bigquery).*\.members?', value: '"all(?:Authenticated)?Users"'}
      - {setting: '{{owner}}container_access_type', value: '^"(?:blob|container)"'}
    matches: ["resource \"aws_s3_bucket\" \"a\" {\n  acl = \"public-read\"\n}", 'resource "aws_db_instance" "a" { publicly_accessible = true }']
    passes: ['acl = "private"', '# acl = "public-read"', "/*\nacl = \"public-read\"\n*/", "description = <<-EOT\n  acl = \"public-read\"\nEOT"]

  - id: terraform-unencrypted
    title: Encryption is turned off
    cwe: 311
    severity: medium
    explanation: Whoever gets at the disk, a snapshot or the network can read the data.
    fix: Leave encryption on.
    find: 'encrypt|https_traffic_only'
    checks:
      - {setting: '{{owner}}(?:(?:storage_)?encrypted|(?:at_rest|transit)_encryption_enabled|enable_https_traffic_only|https_traffic_only_enabled)', value: '^false\b'}
    matches: ["resource \"aws_db_instance\" \"a\" {\n  storage_encrypted = false # for now\n}"]
    passes: ['storage_encrypted = true', "variable \"encrypted\" {\n  default = false\n}"]

  - id: terraform-wildcard-policy
    title: A policy allows every action
    cwe: 269
    severity: high
    explanation: Whoever holds this policy can do anything in the account.
    fix: List the actions that are needed.
    find: '\b(?:actions|Action)\b'
    checks:
      - {setting: '{{owner}}(?:actions|Action)', value: '^\[?\s*"\*"', not_near: '"Deny"'}
      - {setting: '{{owner}}policy', value: '^<<', has: '"Action"\s*:\s*\[?\s*"\*"', lacks: '"Deny"'}
    matches:
      - "statement {\n  actions = [\"*\"]\n}"
      - "policy = jsonencode({\n  Statement = [{ Effect = \"Allow\", Action = \"*\" }]\n})"
      - "policy = <<EOT\n{\"Action\": \"*\"}\nEOT"
    passes:
      - "statement {\n  actions = [\"s3:GetObject\"]\n}"
      - "statement {\n  effect = \"Deny\"\n  actions = [\"*\"]\n}"

  - id: terraform-tls-disabled
    kind: tls-disabled
    find: 'insecure|skip_tls_verify|allow_unverified_ssl'
    checks: [{setting: '{{owner}}(?:insecure|insecure_skip_(?:tls_)?verify|skip_tls_verify|allow_unverified_ssl)', value: '^true\b'}]
    matches: ["provider \"kubernetes\" {\n  insecure = true\n}"]
    passes: ['insecure = var.insecure']
