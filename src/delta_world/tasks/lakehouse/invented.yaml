# A business whose names are drawn anew for each task, in the form of `domains.yaml`. Trained on a few fixed businesses
# alone, a model recalls their names instead of reading them.
#
# A {field} is a word of that pool, and {field2} another. No word may come from a business of test-ood-hard,
# or look like a credential: Spark hides a table property that mentions one, such as a constraint on `token_amount`.

business:
  schemas: ["{trade}", "{trade}{trade2}"]
  facts: ["{event}s", "{event}", "{event}_{id}", "{done}_{date}", "{done2}_{time}", "{thing}_{area}", "{thing2}_{stage}",
          "{thing3}_{money}", "{thing4}_{count}"]
  parties: ["{person}s", "{person}", "{person}_{id}", "{thing5}_{handle}", "{thing6}_email", "{thing7}_{tier}"]
  items: ["{good}s", "{good}", "{good}_{id}", "{good}_{title}", "{thing8}_{category}", "{thing9}_{price}"]
  regions: ["{place}", "{place2}", "{place3}", "{place4}"]
  statuses: ["{done3}", "{done4}", "{done5}", "{done6}"]
  tiers: ["{grade}", "{grade2}", "{grade3}"]
  categories: ["{material}", "{material2}", "{material3}", "{material4}"]
  extra: {"{good2}_finish": ["{material5}", "{material6}", "{material7}"], "is_{done7}": BOOLEAN,
          "{good3}_tags": ARRAY<STRING>, "{good4}_markup": "DECIMAL(6,2)", "{good5}_spot": "STRUCT<{good6}:STRING,shelf:INT>",
          "{good7}_hits": "MAP<STRING,INT>", "{done8}_until": DATE}
  others: ["{good8}_{event2}s", "{person2}_{event3}s", "{thing10}_{good9}s", "{place5}_{good10}s"]

words:
  trade: >-
    atelier bakery bazaar brewery bureau cannery casino cellar cinema circus dairy diner ferry florist forge foundry
    gallery garage guild gym hostel joinery kennel laundry lodge marina mill mint museum nursery opera orchard pantry
    pottery press quarry ranch resort salon sawmill spa stable stadium tannery tavern theatre vineyard wharf winery zoo
  event: >-
    admission allotment appraisal auction bid callout charter checkout commission consignment consultation crossing
    donation download entitlement excursion fitting handover inspection installation lesson listing
    nomination outing permit pickup placement pledge preorder printout quotation raffle recital refill refit
    rehearsal remittance renewal requisition reservation retainer sailing screening settlement sitting sponsorship
    submission swap tasting tender tour tradein transfer tuneup upgrade valuation voyage wager workout
  person: >-
    angler applicant artisan athlete author backer baker bidder borrower brewer builder buyer camper caterer chef
    climber collector commuter contractor curator dancer diver donor exhibitor gamer gardener golfer grocer guest hiker
    importer investor jeweller landlord lender listener lodger mason musician painter parent patron pilot plumber
    publisher reader reseller resident rower runner sailor sculptor shopper skier sponsor supplier surfer tailor tenant
    tourist trader tutor vendor volunteer weaver
  good: >-
    album anchor apron awning banner barrel basket blanket boat boiler bracket cabinet camera candle canoe carpet chair
    clock compressor costume curtain cushion drill drone easel engine fence filter flute fountain fridge gadget gasket
    guitar hammock heater jacket kayak kettle kiln kite ladder lamp lantern locker loom magnet mirror mural oven paddle
    pedal piano pillow printer projector pump puppet puzzle racket radio ribbon saddle sandal sculpture shovel sofa
    statue stove tent trolley trumpet turbine umbrella valve violin wagon whistle
  thing: >-
    agency anvil arcade atlas balcony beacon bench bridge budget canal canopy carton chapter circuit cohort
    corridor counter courtyard crest crown dial docket dossier emblem estate fabric folio frame gate hall hamper
    harness horizon journal keystone lattice lobby manifest meadow mosaic motto notice orbit outlet panel parade
    pavilion pennant pier plaza pocket prism quota relay roster season sector signal slate spindle stall summit
    terrace trophy tower trellis turret vault venue wheel yard
  done: >-
    agreed allotted announced approved assigned awarded boarded boxed called cleared confirmed counted declined
    deferred dispatched drafted endorsed fetched filed fitted flagged granted handled inspected invoiced issued judged
    labelled lapsed launched listed loaned lodged logged mailed marked noted offered ordered planned pledged
    posted printed quoted raised recalled redeemed refused released renewed requested reviewed revoked served shelved
    signed sorted stamped stored tagged tested traded unpacked validated wrapped
  place: >-
    accra ankara athens austin bergen berlin bogota boston bristol cairo dakar delhi denver dublin geneva ghent hanoi
    havana kyoto lagos lima madrid malmo manila milan munich nairobi naples oslo ottawa perth prague riga seoul seville
    sofia sydney tallinn tunis turin vienna warsaw zagreb zurich
  grade: >-
    bronze cadet copper crystal diamond elite emerald entry expert founder junior lifetime master novice
    pioneer platinum prime royal sapphire senior starter titan topaz veteran
  material: >-
    bamboo brass brick canvas ceramic chrome clay concrete cork cotton denim felt glass granite iron leather linen
    marble nylon oak paper pewter pine plastic rubber satin silk steel stone suede teak timber velvet walnut wicker wool
  id: id id id key code num pk
  date: date date dt on
  time: at at time utc
  area: area region zone territory district branch division
  stage: status state stage step outcome progress
  money: amount total value charge sum spend
  count: count units quantity tally pieces
  handle: name login handle user nick
  tier: tier level plan band type
  title: name caption heading description
  category: category group kind line range
  price: price fee rate premium
