"""A repository's own config file, `.github/pullwright.yml`. The operator's settings are separate."""
