"""A shop's support agent. Its guardrails are all in wardkey.toml."""

from dataclasses import dataclass
from itertools import count

from pydantic_ai import Agent, ModelRetry, UsageLimits
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from wardkey_pydantic_ai import BlockedError, Gateway, ProcessorEvent

MAX_STEPS = 8


@dataclass
class Product:
    name: str
    usd: int
    stock: int


PRODUCTS = {
    "TRAIL": Product("Trail shoes", usd=120, stock=7),
    "ROAD": Product("Road shoes", usd=95, stock=12),
    "TRACK": Product("Track shoes", usd=80, stock=0),
    "SOCKS": Product("Running socks", usd=9, stock=40),
}
order_numbers = count(1001)


def search_products(query: str) -> list[dict[str, str | int]]:
    """Find the products whose name holds these words."""
    print(f"  tool      search_products {query!r}")
    found = {sku: product for sku, product in PRODUCTS.items() if query.lower() in product.name.lower()}
    return [{"sku": sku, "name": product.name, "usd": product.usd} for sku, product in found.items()]


def check_inventory(sku: str) -> int:
    """Count the stock of one product."""
    print(f"  tool      check_inventory {sku}")
    return product(sku).stock


def create_order(sku: str, quantity: int) -> dict[str, str | int]:
    """Order a product for the customer."""
    print(f"  tool      create_order {quantity} x {sku}")
    ordered = product(sku)
    if quantity > ordered.stock:
        raise ModelRetry(f"Only {ordered.stock} are in stock.")
    ordered.stock -= quantity
    return {"order": f"A-{next(order_numbers)}", "usd": ordered.usd * quantity}


def product(sku: str) -> Product:
    if sku not in PRODUCTS:
        raise ModelRetry(f"There is no product {sku}.")
    return PRODUCTS[sku]


def support_agent(wardkey_url: str, wardkey_key: str) -> Agent[None, str]:
    # The agent holds only its Wardkey key. The provider's key stays on the server.
    gateway = OpenAIProvider(base_url=f"{wardkey_url}/v1", api_key=wardkey_key)
    return Agent(
        OpenAIChatModel("gpt-5.2", provider=gateway),
        instructions="You are the support agent of a running shop. Order what the customer asks for.",
        tools=[search_products, check_inventory, create_order],
        capabilities=[Gateway(wardkey_url, on_event=show)],
    )


async def answer(agent: Agent[None, str], message: str) -> None:
    print(f"  customer  {message}")
    try:
        result = await agent.run(message, usage_limits=UsageLimits(request_limit=MAX_STEPS))
    except BlockedError as error:
        print(f"  error     BlockedError from {error.processor}: {error.metadata}")
    else:
        print(f"  agent     {result.output}")


def show(event: ProcessorEvent) -> None:
    match event.type:
        case "route":
            detail = f"step {event.payload['step']} went to {event.payload['model']}"
        case "retry":
            detail = f"rejected an attempt: {event.payload['feedback']}"
        case "escalation":
            detail = f"opened {event.payload['review_url']}"
        case _:
            detail = f"{event.type}: {event.payload['reason']}"
    print(f"  wardkey   {event.processor or 'the gate'}: {detail}")
