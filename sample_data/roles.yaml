# A study from `pipcfr simulate`.
X: [age, region, has_app, joined, orders_last_year, days_since_order]
T: offer
S: [visits_week*, minutes_browsing, searches, coupon_views]
Y: spend_60d
id: customer
control: no offer
