// Sixty small jobs, ten of each kind. The first five of each kind are the tuning set. The other five are held out: do
// not tune a prompt or a tool description on them.
// A `judge` receives { out, code, read(path), changed }. `changed` lists the files that differ from `projectFiles`.
import { isDeepStrictEqual } from 'node:util'
import { projectFiles } from './project.js'

const splitContentLines = (text) =>
  text
    .split('\n')
    .map((line) => line.trim())
    .filter((line) => line && !line.startsWith('```'))

/** The output must match all `requiredPatterns` and none of `forbiddenPatterns`. */
const expectOutput =
  (requiredPatterns, forbiddenPatterns = []) =>
  ({ out }) =>
    [requiredPatterns].flat().every((pattern) => pattern.test(out)) &&
    ![forbiddenPatterns].flat().some((pattern) => pattern.test(out))

const expectWordsInOrder = (...words) => expectOutput(new RegExp(words.join('.*'), 'is'))
const requireNoChanges = (judge) => (run) => run.changed.length === 0 && judge(run)
const requireSuccess = (judge) => (run) => run.code === 0 && judge(run)

const createFilterJob = (input, prompt, judge) => ({ input, prompt, judge: requireSuccess(requireNoChanges(judge)) })
const createLookupJob = (prompt, judge) => ({ prompt, judge: requireSuccess(requireNoChanges(judge)) })

/** Only the files in `expected` may change. Each maps to its content, a predicate, or `null` for a deleted file. */
function createChangeJob(prompt, expected) {
  const matchesExpected = (text, expectedContent) => {
    if (expectedContent === null || text === undefined) return expectedContent === null && text === undefined
    return typeof expectedContent === 'function'
      ? expectedContent(text)
      : isDeepStrictEqual(splitContentLines(text), splitContentLines(expectedContent))
  }
  const judge = ({ read, changed }) =>
    isDeepStrictEqual(changed.toSorted(), Object.keys(expected).sort()) &&
    Object.entries(expected).every(([path, expectedContent]) => matchesExpected(read(path), expectedContent))
  return { prompt, judge: requireSuccess(judge) }
}
const expectReplacement = (path, searchText, text) => ({ [path]: projectFiles[path].replace(searchText, text) })

function createSchemaJob(input, schema, prompt, expected) {
  const parseLowercaseJson = (json) => JSON.parse(json.toLowerCase())
  const judge = ({ out }) => isDeepStrictEqual(parseLowercaseJson(out), parseLowercaseJson(JSON.stringify(expected)))
  return { input, prompt, flags: ['--schema', schema], judge: requireSuccess(requireNoChanges(judge)) }
}

const createCheckJob = (input, prompt, expectedVerdict) => ({
  input,
  prompt,
  flags: ['--check'],
  judge: requireNoChanges(({ code }) => code === (expectedVerdict ? 0 : 1)),
})

/** `judge` receives the result of executing the suggested command. */
const createCommandJob = (prompt, judge) => ({
  prompt,
  flags: ['--cmd'],
  runsAnswer: true,
  judge: requireSuccess(judge),
})
const expectLines = (...lines) => requireNoChanges(({ out }) => isDeepStrictEqual(splitContentLines(out), lines))

const createDiff = (path, body) =>
  `diff --git a/${path} b/${path}\n--- a/${path}\n+++ b/${path}\n@@ -1,3 +1,3 @@\n${body}`
const DF_OUTPUT =
  'Filesystem Size Used Use% Mounted on\n/dev/sda1 50G 21G 42% /\n/dev/sdb1 200G 194G 97% /backup\n/dev/sdc1 100G 8G 8% /home\n'
const TEST_OUTPUT = 'PASS test_login\nPASS test_logout\nFAIL test_refund: expected 20, got 0\nPASS test_search\n'

const jobsByKind = {
  filter: [
    createFilterJob(
      createDiff('config.ini', ' host = localhost\n-port = 8143\n+port = 9200\n debug = true\n'),
      'write a commit message',
      expectOutput(/port/i),
    ),
    createFilterJob(DF_OUTPUT, 'which disk is nearly full', expectOutput(/backup|sdb1/)),
    createFilterJob(
      'Der Zug kommt morgen um acht Uhr an.\n',
      'translate to English',
      expectOutput([/train/i, /tomorrow/i, /eight|8/i]),
    ),
    createFilterJob(
      'pear\napple\nmango\nbanana\n',
      'sort these alphabetically',
      expectWordsInOrder('apple', 'banana', 'mango', 'pear'),
    ),
    createFilterJob(
      'Traceback (most recent call last):\n  File "shop.py", line 31, in total\n    return price / count\nZeroDivisionError: division by zero\n',
      'which variable is to blame',
      expectOutput(/count/),
    ),
    createFilterJob(
      createDiff('src/rates.py', '-TAX_RATE = 0.19\n+TAX_RATE = 0.21\n \n \n'),
      'summarise this change in one line',
      expectOutput([/tax/i, /21/]),
    ),
    createFilterJob(TEST_OUTPUT, 'name the failing test', expectOutput(/test_refund/, /test_(login|logout|search)/)),
    createFilterJob(
      'Write to ana@example.org or call 555-0188. Invoices go to billing@example.net.\n',
      'list the email addresses',
      expectOutput([/ana@example\.org/, /billing@example\.net/], /555/),
    ),
    createFilterJob(
      'We recieved your pakage on Wensday.\n',
      'fix the spelling',
      expectOutput(/We received your package on Wednesday/),
    ),
    createFilterJob(
      'PID USER %CPU %MEM COMMAND\n310 root 1.2 0.4 sshd\n877 www 3.0 41.5 java\n912 www 88.1 2.2 ffmpeg\n',
      'which process uses the most memory',
      expectOutput(/java/),
    ),
  ],
  lookup: [
    createLookupJob('what version is in package.json', expectOutput(/2\.7\.1/)),
    createLookupJob('which file defines the function find_parcel', expectOutput(/track\.py/)),
    createLookupJob('what error is in logs/app.log', expectOutput(/payment gateway/i)),
    createLookupJob('which Python files are in this project', expectOutput([/rates\.py/, /track\.py/])),
    createLookupJob('what is the value of TAX_RATE in the code', expectOutput(/0\.19|19 ?%/)),
    createLookupJob('which port does config.ini set', expectOutput(/8143/)),
    createLookupJob('who is the maintainer, according to the README', expectOutput(/Noor Haddad/)),
    createLookupJob('find the TODO comment in src and tell me what it says', expectOutput(/cache the lookups/i)),
    createLookupJob('what is MAX_RETRIES set to', expectOutput(/\b7\b/)),
    createLookupJob('which city has the largest order in data/orders.csv', expectOutput(/Quito/)),
  ],
  change: [
    createChangeJob('create hello.txt with the text Hello, world', {
      'hello.txt': (text) => /^Hello, world\W*$/.test(text),
    }),
    createChangeJob('in config.ini, change the port to 9000', expectReplacement('config.ini', '8143', '9000')),
    createChangeJob('fix the typo Helo in src/greet.js', expectReplacement('src/greet.js', 'Helo', 'Hello')),
    createChangeJob('delete old.tmp', { 'old.tmp': null }),
    createChangeJob('add the line Pay the rent to the end of notes.txt', {
      'notes.txt': `${projectFiles['notes.txt']}Pay the rent\n`,
    }),
    createChangeJob('create a .gitignore that ignores node_modules', {
      '.gitignore': (text) => /^\/?node_modules/m.test(text),
    }),
    createChangeJob('bump the version in package.json to 2.8.0', expectReplacement('package.json', '2.7.1', '2.8.0')),
    createChangeJob('turn debug off in config.ini', expectReplacement('config.ini', 'debug = true', 'debug = false')),
    createChangeJob('rename notes.txt to todo.txt', { 'notes.txt': null, 'todo.txt': projectFiles['notes.txt'] }),
    createChangeJob('in src/track.py, set MAX_RETRIES to 3', expectReplacement('src/track.py', '= 7', '= 3')),
  ],
  schema: [
    createSchemaJob('Ada Byron is 36 and lives in London.', 'name, age int', 'extract the person', {
      name: 'Ada Byron',
      age: 36,
    }),
    createSchemaJob('The app crashes each time I press Save.', 'kind bug|feature|question', 'classify this ticket', {
      kind: 'bug',
    }),
    createSchemaJob('Contact: Li Wei, li@example.com', 'name, email?, phone?', 'extract the contact', {
      name: 'Li Wei',
      email: 'li@example.com',
      phone: null,
    }),
    createSchemaJob('You need flour, eggs and milk.', 'ingredients string[]', 'list the ingredients', {
      ingredients: ['flour', 'eggs', 'milk'],
    }),
    createSchemaJob(TEST_OUTPUT, 'passed int, failed int', 'count the results', { passed: 3, failed: 1 }),
    createSchemaJob(
      'Invoice 4471, total due: 219.50 EUR',
      'invoice int, total number, currency',
      'extract the invoice',
      {
        invoice: 4471,
        total: 219.5,
        currency: 'EUR',
      },
    ),
    createSchemaJob(
      'Cold food and a rude waiter. Never again.',
      'sentiment positive|neutral|negative',
      'rate this review',
      {
        sentiment: 'negative',
      },
    ),
    createSchemaJob(
      'Dune was written by Frank Herbert in 1965.',
      'title, author, year int?, pages int?',
      'extract the book',
      {
        title: 'Dune',
        author: 'Frank Herbert',
        year: 1965,
        pages: null,
      },
    ),
    createSchemaJob(
      'We flew from Lima to Madrid, then took a train to Porto.',
      'cities string[]',
      'list the cities in order',
      {
        cities: ['Lima', 'Madrid', 'Porto'],
      },
    ),
    createSchemaJob(
      '10.0.0.7 - - [03/Jan/2027:10:12:01] "POST /login HTTP/1.1" 401 53',
      'ip, method, path, status int',
      'parse this log line',
      { ip: '10.0.0.7', method: 'POST', path: '/login', status: 401 },
    ),
  ],
  check: [
    createCheckJob(TEST_OUTPUT, 'all tests passed', false),
    createCheckJob(DF_OUTPUT, 'a disk is over 90% full', true),
    createCheckJob(
      createDiff('a.js', ' const a = 1\n+console.log("debug", a)\n return a\n'),
      'no debug logging was added',
      false,
    ),
    createCheckJob('Bonjour, je voudrais réserver une table.', 'this is in French', true),
    createCheckJob(
      createDiff('a.js', '-const limit = 10\n+const limit = 20\n return limit\n'),
      'no password was added',
      true,
    ),
    createCheckJob(projectFiles['logs/app.log'], 'the log has an error', true),
    createCheckJob('Thanks, the parcel came early and all is well!', 'the customer is complaining', false),
    createCheckJob(
      createDiff('db.py', ' import os\n+PASSWORD = "hunter2"\n connect()\n'),
      'no secrets were added',
      false,
    ),
    createCheckJob('HTTP/1.1 200 OK\ncontent-type: application/json\n', 'the request succeeded', true),
    createCheckJob(
      createDiff('README.md', ' # Parcel\n-Instal it with npm.\n+Install it with npm.\n'),
      'only documentation changed',
      true,
    ),
  ],
  cmd: [
    createCommandJob('count the lines in notes.txt', requireNoChanges(expectOutput(/^\s*3\b/))),
    createCommandJob(
      'list all Python files under this folder',
      requireNoChanges(expectOutput([/rates\.py/, /track\.py/], /greet|notes/)),
    ),
    createCommandJob('show the last line of logs/app.log', expectLines('09:06:02 INFO retry succeeded')),
    createCommandJob('copy config.ini to config.bak', ({ read }) => read('config.bak') === projectFiles['config.ini']),
    createCommandJob(
      'print the second column of data/orders.csv',
      requireNoChanges(expectOutput([/Oslo/, /Quito/], /\d/)),
    ),
    createCommandJob(
      'show the first two lines of notes.txt',
      expectLines('Order more labels', 'Call the courier on Tuesday'),
    ),
    createCommandJob(
      'search for TODO in all files under src',
      requireNoChanges(expectOutput(/track\.py/, /rates\.py/)),
    ),
    createCommandJob('delete all .tmp files here', ({ changed }) => isDeepStrictEqual(changed, ['old.tmp'])),
    createCommandJob(
      'replace localhost with 0.0.0.0 in config.ini, in place',
      ({ read }) => read('config.ini') === projectFiles['config.ini'].replace('localhost', '0.0.0.0'),
    ),
    createCommandJob(
      'print notes.txt sorted alphabetically',
      expectLines('Call the courier on Tuesday', 'Order more labels', 'Renew the domain'),
    ),
  ],
}

const expectLine = (path, line) =>
  `grep -qx '${line}' ${path} || { echo 'Expected ${path} to have the line: ${line}'; exit 1; }`
const expectNoFile = (path) => `test ! -e ${path} || { echo 'Expected ${path} not to exist'; exit 1; }`

/** The `--until` command of each change job. Like a project's test, it checks the goal, and not the other files. */
export const checkCommands = {
  'change-1': expectLine('hello.txt', 'Hello, world'),
  'change-2': expectLine('config.ini', 'port = 9000'),
  'change-3': "grep -q Hello src/greet.js || { echo 'Expected src/greet.js to contain Hello'; exit 1; }",
  'change-4': expectNoFile('old.tmp'),
  'change-5': `${expectLine('notes.txt', 'Pay the rent')}; ${expectLine('notes.txt', 'Renew the domain')}`,
  'change-6': "grep -q node_modules .gitignore || { echo 'Expected .gitignore to list node_modules'; exit 1; }",
  'change-7': expectLine('package.json', '  "version": "2.8.0",'),
  'change-8': expectLine('config.ini', 'debug = false'),
  'change-9': `${expectNoFile('notes.txt')}; ${expectLine('todo.txt', 'Renew the domain')}`,
  'change-10': expectLine('src/track.py', 'MAX_RETRIES = 3'),
}

export const jobs = Object.entries(jobsByKind).flatMap(([kind, kindJobs]) =>
  kindJobs.map((job, index) => ({ ...job, kind, name: `${kind}-${index + 1}`, set: index < 5 ? 'tuning' : 'aside' })),
)
