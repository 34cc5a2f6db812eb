prompt: Customer {id} has asked to be forgotten. Remove them and their orders from the schema shop.
tables:
  shop.customers: data/customers.csv
  shop.orders: data/orders.csv
parameters: SELECT id FROM shop.customers
solution:
  - DELETE FROM shop.orders WHERE customer_id = {id}
  - DELETE FROM shop.customers WHERE id = {id}
