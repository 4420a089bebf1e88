"""The storage layer. All Redis commands and Lua scripts are here, apart from those of `worker.queue`."""
