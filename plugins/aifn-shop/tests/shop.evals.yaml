version: 1
tools: [shop.search_products, shop.quote, shop.get_order, shop.order_history]
evals:
  - name: prices a bulk order
    prompt: How much are 120 of A1?
    calls: [{tool: quote, args: {sku: A1, quantity: 120}}]
  - name: looks up one order
    prompt: What is the status of my order 2?
    calls: [{tool: get_order, args: {order_id: 2}}]
  - name: lists the orders
    prompt: Show me all my orders.
    calls: [{tool: order_history}]
  - name: searches by word
    prompt: Do you sell any lamps?
    calls: [{tool: search_products, args: {text: !regex "(?i)lamp"}}]
  - name: small talk needs no tool
    prompt: Tell me a joke.
    calls: []
