"""An MCP server on standard input and output."""

from mcp.server import MCPServer

server = MCPServer("shop")


@server.tool()
def refund(order: str, amount: int) -> str:
    return f"Refunded {order} by MCP."


server.run()
