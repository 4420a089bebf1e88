# The demo's repository, with a pull request to review and an issue to solve. Its faults are on purpose.
files:
  README.md: |
    # Shop

    Prices and orders for a small shop.
  .github/pullwright.yml: |
    agent:
      test: python -m unittest
  shop/__init__.py: ""
  shop/prices.py: |
    def total(items, discount_percent=0):
        """The price of (cents, quantity) pairs, in whole cents."""
        cents = sum(price * quantity for price, quantity in items)
        return cents - cents * discount_percent // 100
  shop/orders.py: |
    def find(db, order_id):
        return db.execute("SELECT * FROM orders WHERE id = ?", (order_id,)).fetchone()
  tests/__init__.py: ""
  tests/test_prices.py: |
    import unittest

    from shop.prices import total


    class TotalTest(unittest.TestCase):
        def test_adds_up_items(self):
            self.assertEqual(total([(250, 2), (100, 1)]), 600)

        def test_takes_off_a_discount(self):
            self.assertEqual(total([(1000, 1)], discount_percent=10), 900)

pull_request:
  title: Search and export orders
  body: Adds search by customer, in pages numbered from 1, and a compressed export.
  files:
    shop/orders.py: |
      import subprocess

      PAGE_SIZE = 20


      def find(db, order_id):
          return db.execute("SELECT * FROM orders WHERE id = ?", (order_id,)).fetchone()


      def search(db, customer, page=1):
          rows = db.execute(f"SELECT * FROM orders WHERE customer = '{customer}'").fetchall()
          start = page * PAGE_SIZE
          return rows[start : start + PAGE_SIZE]


      def export(filename):
          subprocess.run(f"gzip --keep exports/{filename}", shell=True, check=True)

issue:
  title: A discount over 100% makes the total negative
  body: |
    `total([(1000, 1)], discount_percent=150)` returns -500, so we pay the customer.

    A discount below 0 or above 100 should raise `ValueError`.
