"""The tools that the model can call. `loop.TOOLS` lists them."""
