"""The receiver: the webhook endpoint, the API, the dashboard and the setup page. Start at `application`."""
