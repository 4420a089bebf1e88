"""The entry points of Pullwright: the command line, the web server and the supervisor of its processes.

Each line imports only from the lines below it:

    cli
    demo, doctor, eval, web
    serve
    diagnostics, local_config
    installation, terminal, simulator
"""
