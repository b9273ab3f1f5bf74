version: 1
cases:
  - name: bulk discount
    tool: shop.quote
    args: {sku: A1, quantity: 100}
    returns: {unit_price: "1.00", discount: "10.00", total: "90.00"}
  - name: no empty quotes
    tool: shop.quote
    args: {sku: A1, quantity: 0}
    refused: quantity
  - name: unknown product
    tool: shop.quote
    args: {sku: Z9}
    raises: "ToolError: there is no product 'Z9'; search_products finds the codes"
  - name: search by all three
    tool: shop.search_products
    args: {text: LAMP, category: lighting, max_price: 40}
    returns: [{sku: B1, name: Desk lamp, category: lighting, price: "34.90", stock: 25}]
  - name: an express order
    tool: shop.place_order
    context: {user_id: 7}
    args:
      lines: [{sku: A1, quantity: 12}, {sku: C3, quantity: 1}]
      address: {street: "1 Mill Lane", city: York, country: GB}
      shipping: express
      deliver_on: "2031-03-09"
    returns:
      id: 4
      status: placed
      lines: [{sku: A1, quantity: 12}, {sku: C3, quantity: 1}]
      address: {street: "1 Mill Lane", city: York, country: GB}
      shipping: express
      deliver_on: "2031-03-09"
      total: "108.50"
      refunded: "0.00"
  - name: "another user's order stays hidden"
    tool: shop.get_order
    context: {user_id: 7}
    args: {order_id: 3}
    raises: "ToolError: this user has no order 3"
  - name: shipped orders
    tool: shop.order_history
    context: {user_id: 7}
    args: {status: shipped}
    returns:
      - id: 2
        status: shipped
        lines: [{sku: C3, quantity: 1}]
        address: {street: "1 Mill Lane", city: York, country: GB}
        shipping: express
        deliver_on: "2031-02-20"
        total: "96.50"
        refunded: "0.00"
  - name: a part refund
    tool: shop.refund
    approve: true
    context: {user_id: 7}
    args: {order_id: 1, amount: "4.90"}
    returns:
      id: 1
      status: delivered
      lines: [{sku: B1, quantity: 1}, {sku: A1, quantity: 10}]
      address: {street: "1 Mill Lane", city: York, country: GB}
      shipping: standard
      deliver_on: "2031-01-14"
      total: "44.90"
      refunded: "4.90"
  - name: all stages
    tool: shop.simulate_delivery
    timeout: 30
    args: {seconds_per_stage: 0}
    returns: [picked, packed, in transit, out for delivery, delivered]
  - name: checking out empties the cart
    context: {user_id: 7}
    steps:
      - tool: shop.add_to_cart
        args: {sku: B1}
        returns: {lines: [{sku: B1, quantity: 1}], total: "34.90"}
      - tool: shop.add_to_cart
        args: {sku: A1, quantity: 3}
        returns: {lines: [{sku: B1, quantity: 1}, {sku: A1, quantity: 3}], total: "37.90"}
      - tool: shop.check_out
        args: {address: {street: "1 Mill Lane", city: York, country: GB}}
        returns:
          id: 4
          status: placed
          lines: [{sku: B1, quantity: 1}, {sku: A1, quantity: 3}]
          address: {street: "1 Mill Lane", city: York, country: GB}
          shipping: standard
          deliver_on: null
          total: "37.90"
          refunded: "0.00"
      - tool: shop.view_cart
        returns: {lines: [], total: "0.00"}
  - name: the chart is an image
    tool: shop.sales_chart
    contains: {media_type: image/png}  # Its bytes depend on the version of zlib.
