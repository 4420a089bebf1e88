"""The security rules. They need no model: RE2 finds candidates, and the syntax tree confirms them.

Start at `scanner`. It splits each file into `regions` by language, reads the calls and settings in each as
`targets`, and hands them to `matching`. The rules themselves are the YAML files in `rulebooks/`.
"""
