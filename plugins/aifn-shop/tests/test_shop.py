import asyncio
import struct
import zlib

import jsonschema
import pytest

import aifn

ADDRESS = {"street": "1 Mill Lane", "city": "York", "country": "GB"}


@pytest.fixture
def shop(inside):
    """Call the tools of one host by name, checking each result against its return schema."""
    host = aifn.Host.load(context={"user_id": "7"})
    functions = {function.name: function for function in host.functions("shop")}

    def call(name, **arguments):
        result = functions[name].invoke_sync(arguments)
        if not isinstance(result, aifn.AIContent):
            jsonschema.validate(result, functions[name].return_json_schema)
        return result

    call.functions = functions
    yield call
    asyncio.run(host.aclose())


def test_only_the_refund_needs_approval_and_no_trusted_value_is_shown(shop):
    functions = shop.functions.values()
    assert [function.name for function in functions if function.requires_approval] == ["refund"]
    shown = {name for function in functions for name in function.json_schema["properties"]}
    assert shown.isdisjoint({"db", "user_id", "cancellation"})


def test_search_and_quote(shop):
    found = shop("search_products", category="Lighting", max_price=10)
    assert [product["sku"] for product in found] == ["B2"]
    assert shop("search_products", text="%") == []
    assert [shop("quote", sku="A1", quantity=n)["total"] for n in (99, 100)] == ["99.00", "90.00"]


def test_an_order_is_stored_and_heads_the_history(shop):
    lines = [{"sku": "C3", "quantity": 2}]
    order = shop(
        "place_order", lines=lines, address=ADDRESS, shipping="express", deliver_on="2031-03-09"
    )
    assert (order["total"], order["deliver_on"]) == ("185.50", "2031-03-09")
    assert [each["id"] for each in shop("order_history")] == [order["id"], 2, 1]
    assert shop("search_products", text="stool")[0]["stock"] == 4


def test_a_failed_order_is_rolled_back(shop):
    lines = [{"sku": "C3", "quantity": 1}, {"sku": "B2", "quantity": 1}]
    with pytest.raises(aifn.ToolError, match="B2"):
        shop("place_order", lines=lines, address=ADDRESS)
    assert len(shop("order_history")) == 2
    assert shop("search_products", text="stool")[0]["stock"] == 6


def test_refunds_add_up_exactly_and_stop_at_the_total(shop):
    refunded = [shop("refund", order_id=1, amount=0.1)["refunded"] for _ in range(3)]
    assert refunded == ["0.10", "0.20", "0.30"]
    with pytest.raises(aifn.ToolError, match=r"only 44\.60"):
        shop("refund", order_id=1, amount="44.61")


def test_another_users_order_is_out_of_reach(shop):
    with pytest.raises(aifn.ToolError, match="no order 3"):
        shop("get_order", order_id=3)


def test_the_cart_fills_up_and_empties(shop):
    shop("add_to_cart", sku="A2")
    assert shop("add_to_cart", sku="A2", quantity=2)["total"] == "13.50"
    assert shop("check_out", address=ADDRESS)["lines"] == [{"sku": "A2", "quantity": 3}]
    assert shop("view_cart") == {"lines": [], "total": "0.00"}


def test_the_delivery_stops_when_it_is_cancelled(shop):
    assert shop("simulate_delivery", seconds_per_stage=0)[-1] == "delivered"
    token = aifn.CancellationToken()

    async def main():
        asyncio.get_running_loop().call_later(0.05, token.cancel)
        slow = {"seconds_per_stage": 60}
        await shop.functions["simulate_delivery"].invoke(slow, cancellation=token)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(main())


def test_the_chart_is_a_whole_png(shop):
    data = shop("sales_chart").data
    width, height = struct.unpack(">II", data[16:24])
    assert data.startswith(b"\x89PNG")
    assert len(zlib.decompress(data[data.index(b"IDAT") + 4 : -16])) == height * (1 + 3 * width)


def test_a_database_file_outlives_the_command(project):
    project.write("pyproject.toml", "[tool.aifn]\ncontext.user_id = 7\nshop.database = 'shop.db'")
    project.run("invoke", "shop.refund", "order_id=1", "amount=2.50", "--yes")
    assert project.run("invoke", "shop.get_order", "order_id=1").result["refunded"] == "2.50"
