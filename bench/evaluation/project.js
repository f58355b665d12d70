// The initial project files for every job.
export const projectFiles = {
  'README.md':
    '# Parcel\n\nParcel tracks shipments for small shops.\n\nMaintainer: Noor Haddad\nLicence: BSD-3-Clause\n',
  'package.json':
    '{\n  "name": "parcel-tracker",\n  "version": "2.7.1",\n  "scripts": {\n    "test": "node test/run.js"\n  }\n}\n',
  'config.ini': '[server]\nhost = localhost\nport = 8143\ndebug = true\n\n[database]\nname = shipments\npool = 12\n',
  'notes.txt': 'Order more labels\nCall the courier on Tuesday\nRenew the domain\n',
  'src/rates.py': 'TAX_RATE = 0.19\n\n\ndef shipping_cost(weight):\n    return 4.5 + weight * 1.2\n',
  'src/track.py':
    'from rates import shipping_cost\n\nMAX_RETRIES = 7\n\n\ndef find_parcel(code):\n    # TODO: cache the lookups\n    return None\n',
  'src/greet.js': "function greet(name) {\n  return 'Helo, ' + name\n}\n\nmodule.exports = greet\n",
  'data/orders.csv': 'id,city,total\n1,Lisbon,40\n2,Oslo,15\n3,Lisbon,22\n4,Quito,61\n',
  'logs/app.log':
    '09:00:01 INFO started\n09:02:13 WARN slow query\n09:05:40 ERROR payment gateway timed out\n09:06:02 INFO retry succeeded\n',
  'old.tmp': 'scratch\n',
}
