"""The GitHub API client. `client.RepoClient` is what jobs use; the text that they post is in `render`."""
