"""Job messages, how events become jobs, and the workers that take them."""
