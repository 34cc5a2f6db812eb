title: Build a table, with any columns
prompt: Make a table shop.to_chase of the open orders in shop.orders. It needs their id; other columns are up to you.
tables:
  shop.orders: data/orders.csv
solution: CREATE TABLE shop.to_chase AS SELECT id, customer_id FROM shop.orders WHERE status = 'open'
may_change: shop.to_chase
checks:
  - >
    SELECT (SELECT sort_array(collect_list(id)) FROM shop.to_chase)
         = (SELECT sort_array(collect_list(id)) FROM shop.orders WHERE status = 'open')
