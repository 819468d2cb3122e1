"""The asyncio shell that connects a Node to sockets, files and clocks."""
