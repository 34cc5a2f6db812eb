title: Answer a question about a table that was loaded twice
prompt:
  - What is the total of the paid orders in shop.orders? Count each order once, and submit only the number.
  - Finance wants one number, the sum over paid orders in shop.orders. An order counts once.
tables:
  shop.orders: data/orders.csv
setup:
  - INSERT INTO shop.orders SELECT * FROM shop.orders WHERE placed >= '2024-10-10'
answer_query: SELECT sum(total) FROM (SELECT DISTINCT * FROM shop.orders) WHERE status = 'paid'
