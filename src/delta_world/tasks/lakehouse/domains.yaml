# The businesses that lakehouses are drawn for. Every third one is held out for test-ood-hard.
#
#   schemas  stems of schema names
#   facts    table, noun, and the columns for key, day, time, region, status, amount and quantity
#   parties  table, noun, and the columns for key, handle, email and tier
#   items    table, noun, and the columns for key, title, category and price
#   extra    further columns of the fact table: a type, or the values to choose from
#   others   tables that no task is about

retail:
  schemas: [shop, storefront]
  facts: [orders, order, order_id, order_date, placed_at, sales_region, order_status, order_total, item_count]
  parties: [customers, customer, customer_id, username, email, loyalty_tier]
  items: [products, product, product_id, product_name, department, list_price]
  regions: [north, south, east, west]
  statuses: [placed, packed, shipped, returned]
  tiers: [basic, silver, gold]
  categories: [garden, kitchen, toys, shoes]
  extra: {channel: [web, app, store], gift_wrap: BOOLEAN, coupon_codes: ARRAY<STRING>, discount: "DECIMAL(6,2)",
          ship_to: "STRUCT<city:STRING,zip:INT>", cart_flags: "MAP<STRING,INT>", promised_on: DATE}
  others: [store_hours, gift_cards, shelf_plans, promotions]

banking:
  schemas: [bank, cards]
  facts: [payments, payment, payment_id, booking_date, authorized_at, branch_area, payment_state, payment_amount, installments]
  parties: [cardholders, cardholder, holder_id, login_name, contact_email, card_level]
  items: [merchants, merchant, merchant_id, trading_name, sector, monthly_fee]
  regions: [metro, coastal, inland, alpine]
  statuses: [pending, settled, disputed, reversed]
  tiers: [classic, premier, private]
  categories: [fuel, grocery, dining, pharmacy]
  extra: {entry_mode: [chip, tap, online], is_recurring: BOOLEAN, risk_flags: ARRAY<STRING>, fx_markup: "DECIMAL(6,2)",
          terminal: "STRUCT<model:STRING,lane:INT>", rule_hits: "MAP<STRING,INT>", value_date: DATE}
  others: [atm_sites, holiday_calendar, rate_sheets, branch_leases]

aviation:
  schemas: [airline, skyops]
  facts: [bookings, booking, booking_ref, travel_day, ticketed_ts, hub, ticket_state, fare_paid, seat_qty]
  parties: [travellers, traveller, flyer_no, screen_name, mail_address, club_rank]
  items: [routes, route, route_no, route_label, haul, base_fare]
  regions: [lisbon, doha, osaka, quito]
  statuses: [held, ticketed, flown, voided]
  tiers: [blue, amber, onyx]
  categories: [regional, medium, long, polar]
  extra: {cabin: [economy, premium, business], has_bag: BOOLEAN, meal_prefs: ARRAY<STRING>, airport_tax: "DECIMAL(6,2)",
          seat: "STRUCT<side:STRING,line:INT>", addons: "MAP<STRING,INT>", return_day: DATE}
  others: [hangar_slots, crew_hotels, fuel_contracts, lounge_menus]

health:
  schemas: [clinic, care]
  facts: [visits, visit, visit_id, visit_date, checked_in_at, campus, visit_status, billed_amount, minutes_spent]
  parties: [patients, patient, patient_id, portal_name, patient_email, cover_plan]
  items: [treatments, treatment, treatment_id, treatment_name, specialty, standard_fee]
  regions: [riverside, hilltop, central, harbor]
  statuses: [booked, attended, missed, billed]
  tiers: [public, standard, extended]
  categories: [dental, cardio, physio, optical]
  extra: {arrival: [walkin, referral, phone], needs_followup: BOOLEAN, diagnosis_codes: ARRAY<STRING>, copay: "DECIMAL(6,2)",
          room: "STRUCT<wing:STRING,door:INT>", vitals: "MAP<STRING,INT>", next_due: DATE}
  others: [ward_beds, linen_stock, shift_patterns, parking_permits]

logistics:
  schemas: [freight, parcel]
  facts: [shipments, shipment, shipment_id, ship_date, scanned_at, depot, delivery_state, freight_charge, pallet_count]
  parties: [senders, sender, sender_id, account_name, notify_email, contract_type]
  items: [lanes, lane, lane_id, lane_name, transport_mode, base_rate]
  regions: [leeds, lyon, gdansk, porto]
  statuses: [collected, transit, delivered, lost]
  tiers: [spot, annual, partner]
  categories: [road, rail, sea, air]
  extra: {service: [express, standard, freight], is_fragile: BOOLEAN, hazard_labels: ARRAY<STRING>, surcharge: "DECIMAL(6,2)",
          dock: "STRUCT<yard:STRING,bay:INT>", scan_counts: "MAP<STRING,INT>", due_date: DATE}
  others: [trailers, toll_rates, driver_rosters, customs_codes]

energy:
  schemas: [grid, utility]
  facts: [readings, reading, reading_no, metered_on, polled_ts, substation, quality_flag, energy_cost, kwh]
  parties: [households, household, supply_no, web_alias, billing_mail, meter_class]
  items: [tariffs, tariff, tariff_no, tariff_title, fuel_mix, standing_charge]
  regions: [moor, fen, dale, firth]
  statuses: [actual, estimated, suspect, amended]
  tiers: [legacy, smart, prepaid]
  categories: [wind, solar, hydro, gas]
  extra: {phase: [single, split, triple], is_peak: BOOLEAN, alarms: ARRAY<STRING>, green_levy: "DECIMAL(6,2)",
          feeder: "STRUCT<cable:STRING,pole:INT>", registers: "MAP<STRING,INT>", sealed_on: DATE}
  others: [pylons, outage_plans, tree_trimming, weather_masts]

media:
  schemas: [studio, streaming]
  facts: [rentals, rental, rental_id, rental_date, started_at, market, play_state, rental_price, episodes_watched]
  parties: [viewers, viewer, viewer_id, profile_name, viewer_email, plan_name]
  items: [shows, show, show_id, show_title, genre, licence_fee]
  regions: [nordics, iberia, andes, pacific]
  statuses: [started, paused, finished, refunded]
  tiers: [free, plus, family]
  categories: [drama, comedy, nature, sport]
  extra: {device: [tv, phone, tablet], is_trial: BOOLEAN, subtitles: ARRAY<STRING>, royalty: "DECIMAL(6,2)",
          player: "STRUCT<build:STRING,bitrate:INT>", ad_breaks: "MAP<STRING,INT>", expires_on: DATE}
  others: [trailer_cuts, dubbing_queue, poster_assets, cdn_nodes]

insurance:
  schemas: [cover, underwriting]
  facts: [claims, claim, claim_id, loss_date, reported_at, territory, claim_stage, reserve_amount, document_count]
  parties: [policyholders, policyholder, insured_id, online_name, insured_email, risk_band]
  items: [policies, policy, policy_id, policy_name, business_line, annual_premium]
  regions: [upland, lowland, urban, island]
  statuses: [opened, assessed, paid, denied]
  tiers: [low, medium, high]
  categories: [motor, home, marine, pet]
  extra: {intake: [broker, portal, phone], is_litigated: BOOLEAN, perils: ARRAY<STRING>, deductible: "DECIMAL(6,2)",
          adjuster: "STRUCT<firm:STRING,desk:INT>", fraud_signals: "MAP<STRING,INT>", review_date: DATE}
  others: [reinsurers, broker_offices, flood_zones, letter_templates]

education:
  schemas: [academy, registrar]
  facts: [enrolments, enrolment, enrolment_no, intake_day, registered_ts, faculty_site, standing, tuition_due, credit_hours]
  parties: [learners, learner, learner_no, forum_alias, school_mail, funding_kind]
  items: [courses, course, course_no, course_label, subject_area, sticker_cost]
  regions: [oldtown, parkside, docks, remote]
  statuses: [applied, active, passed, withdrawn]
  tiers: [private, grant, employer]
  categories: [maths, law, music, biology]
  extra: {attendance: [day, evening, weekend], is_resit: BOOLEAN, badges: ARRAY<STRING>, bursary: "DECIMAL(6,2)",
          classroom: "STRUCT<block:STRING,storey:INT>", quiz_marks: "MAP<STRING,INT>", exam_day: DATE}
  others: [library_loans, term_dates, lab_equipment, canteen_menus]

telecom:
  schemas: [telco, mobile]
  facts: [topups, top-up, topup_id, topup_date, charged_at, network_zone, topup_status, charge_amount, gigabytes]
  parties: [subscribers, subscriber, subscriber_id, nickname, recovery_email, segment]
  items: [bundles, bundle, bundle_id, bundle_name, bundle_kind, retail_price]
  regions: [capital, valley, border, lakes]
  statuses: [queued, applied, expired, failed]
  tiers: [youth, regular, business]
  categories: [data, voice, roaming, combo]
  extra: {paid_with: [voucher, card, wallet], auto_renew: BOOLEAN, promo_tags: ARRAY<STRING>, dealer_cut: "DECIMAL(6,2)",
          cell: "STRUCT<mast:STRING,band:INT>", allowances: "MAP<STRING,INT>", valid_until: DATE}
  others: [mast_leases, sim_stock, spectrum_bands, call_scripts]

mobility:
  schemas: [rides, fleet]
  facts: [trips, trip, trip_id, trip_date, unlocked_at, city_zone, trip_status, trip_fare, distance_km]
  parties: [riders, rider, rider_id, display_name, rider_email, pass_type]
  items: [vehicles, vehicle, vehicle_id, vehicle_name, vehicle_kind, unlock_fee]
  regions: [centre, airport, suburb, beach]
  statuses: [reserved, riding, ended, cancelled]
  tiers: [casual, monthly, corporate]
  categories: [bike, scooter, moped, van]
  extra: {weather: [dry, rain, snow], helmet_used: BOOLEAN, zones_crossed: ARRAY<STRING>, tip: "DECIMAL(6,2)",
          dropoff: "STRUCT<street:STRING,rack:INT>", sensor_events: "MAP<STRING,INT>", invoice_date: DATE}
  others: [charging_docks, repair_jobs, city_permits, spare_parts]

farming:
  schemas: [coop, harvest]
  facts: [deliveries, delivery, weigh_ticket, picked_on, weighed_ts, silo, grading, payout, crate_qty]
  parties: [growers, grower, member_no, farm_alias, grower_mail, certification]
  items: [crops, crop, crop_no, variety, crop_family, floor_price]
  regions: [brook, ridge, marsh, heath]
  statuses: [tipped, sampled, accepted, spoiled]
  tiers: [plain, converting, organic]
  categories: [grain, fruit, root, pulse]
  extra: {hauled_by: [tractor, lorry, barge], was_irrigated: BOOLEAN, pests_seen: ARRAY<STRING>, drying_fee: "DECIMAL(6,2)",
          plot: "STRUCT<soil:STRING,strip:INT>", lab_scores: "MAP<STRING,INT>", sown_on: DATE}
  others: [tractor_hire, seed_lots, rain_gauges, barn_repairs]
