// Tests --each --by csv.

import '../../support/commonjs-globals.js'
import assert from 'node:assert/strict'
import { readFileSync } from 'node:fs'
import { join } from 'node:path'
import { Readable } from 'node:stream'
import test from 'node:test'
import { parse } from 'csv-parse/sync'
import * as fc from 'fast-check'
import { getSchemaColumns } from '../../../src/cli/each/csv/columns.ts'
import { CsvParser } from '../../../src/cli/each/csv/parse.ts'
import { readCsvRecords } from '../../../src/cli/each/csv/read.ts'
import { createFixture, waitUntil } from '../../support/fixture.js'

const getCsvRecord = ({ body }) => JSON.parse(/<stdin>\n(.*)<\/stdin>/s.exec(body.messages.at(-1).content)[1])
const CSV_FLAGS = ['--each', '--by', 'csv']

const readRecords = (input, options) => Array.fromAsync(readCsvRecords(Readable.from([Buffer.from(input)]), options))

/** Returns the cells of the header and of the records below it. */
async function readTable(input, delimiter) {
  let headerIndex
  const onLayout = (layout) => ({ headerIndex } = layout)
  return (await readRecords(input, { delimiter, onLayout })).slice(headerIndex).map(({ cells }) => cells.join('¦'))
}

test("each record is sent with its column names, and printed unchanged with the schema's fields appended", async (t) => {
  const fixture = await createFixture(t, (request) => ({
    text: `{"label":${JSON.stringify(getCsvRecord(request).text)},"n":12345678901234567890,"tags":["a"]}`,
    delay: getCsvRecord(request).id === '1' ? 100 : 0,
  }))
  const input = 'id,text\n1,"two\nlines"\n\n"2","say ""hi"""\n,\n3,5" nail'
  const { stdout, code } = await fixture.run([...CSV_FLAGS, '--schema', 'label, n number, tags string[]', 'triage'], {
    input,
  })
  const addedCells = ',12345678901234567890,"[""a""]",\n'
  assert.equal(
    stdout,
    `id,text,label,n,tags,error\n1,"two\nlines","two\nlines"${addedCells}\n"2","say ""hi""","say ""hi"""${addedCells},,,,,\n3,5" nail,"5"" nail"${addedCells}`,
  )
  assert.deepEqual([code, fixture.requests.length], [0, 3])
})

test('the output preserves the separator, line ending, byte order mark and title of the input', async (t) => {
  const fixture = await createFixture(t, (request) => getCsvRecord(request).name.toUpperCase())
  const cases = [
    ['\ufeffname;price\r\nfoo;1,5\r\n', '\ufeffname;price;answer;error\r\nfoo;1,5;FOO;\r\n'],
    ['name\tnote\nfoo\ta, b; c\n', 'name\tnote\tanswer\terror\nfoo\ta, b; c\tFOO\t\n'],
    ['name,x\rfoo,1\r', 'name,x,answer,error\rfoo,1,FOO,\r'],
    ['name\nfoo\nbar\n', 'name,answer,error\nfoo,FOO,\nbar,BAR,\n'],
    ['sep=;\nname;a,b\nfoo;1,2\n', 'sep=;\nname;a,b;answer;error\nfoo;1,2;FOO;\n'],
    [
      'Report,\n\nname,x\nfoo,1\n',
      'Report,\n\nname,x,answer,error\nfoo,1,FOO,\n',
      /Line 1 is parsed as a title, and line 3/,
    ],
    ['Report, 2026\nname;x\nfoo;1\n', 'Report, 2026\nname;x;answer;error\nfoo;1;FOO;\n', /title/],
    ['name,tags\nfoo,a|b\nbar,"c|d",\n', 'name,tags,answer,error\nfoo,a|b,FOO,\nbar,"c|d",BAR,\n'],
    [`${';\n'.repeat(30)}name;x\nfoo;1\n`, `${';\n'.repeat(30)}name;x;answer;error\nfoo;1;FOO;\n`],
    [',name\n0,foo\n', ',name,answer,error\n0,foo,FOO,\n'],
  ]
  for (const [input, output, notice = /^$/] of cases) {
    const { stdout, stderr } = await fixture.run([...CSV_FLAGS, 'shout'], { input })
    assert.equal(stdout, output)
    assert.match(stderr, notice)
  }
  fixture.write('in.csv', Buffer.from('\ufeffname\tx\r\né\t1\r\n', 'utf16le'))
  await fixture.shell('chat --each --by csv shout < in.csv > out.csv')
  assert.equal(readFileSync(join(fixture.cwd, 'out.csv'), 'utf16le'), '\ufeffname\tx\tanswer\terror\r\né\t1\tÉ\t\r\n')
})

test('formulas in model output are escaped, and numbers and input cells are unchanged', async (t) => {
  const fixture = await createFixture(t, (request) => getCsvRecord(request).a)
  const cells = ['=1+1', '@SUM(A1)', '-2+3', ' +cmd', 'x;=1', '-5', '+1.5e3']
  const input = `a,b\n${cells.map((cell) => `"${cell}",1\n`).join('')}`
  const { stdout, stderr } = await fixture.run([...CSV_FLAGS, 'echo'], { input })
  const rows = parse(stdout, { columns: true })
  assert.deepEqual(
    rows.map(({ a }) => a),
    cells,
  )
  assert.deepEqual(
    rows.map(({ answer }) => answer),
    ["'=1+1", "'@SUM(A1)", "'-2+3", "' +cmd", 'x;=1', '-5', '+1.5e3'],
  )
  assert.match(stdout, /1,"x;=1",/)
  assert.match(stderr, /Prefixed 4 cells with '/)
})

test('a malformed record fails with its line number, and a duplicate column is rejected before any request', async (t) => {
  const fixture = await createFixture(t)
  for (const [header, flags] of [
    ['id,Error', []],
    ['id,label', ['--schema', 'label']],
    ['id,x', ['--schema', 'error']],
  ]) {
    const { code, stdout, stderr } = await fixture.run([...CSV_FLAGS, ...flags, 'go'], { input: `${header}\n1,2\n` })
    assert.deepEqual([code, stdout, fixture.requests.length], [2, '', 0])
    assert.match(stderr, /two columns named/)
  }
  const input = Buffer.from(
    'a,b\n"1\n1",\xc3\xa9\nnul\0,1\n3,4,extra\ncaf\xe9,5\n6,7\n8,"open\n9,9\n10,"x"\n11,"open\n12,12\n',
    'latin1',
  )
  const { code, stdout, stderr } = await fixture.run([...CSV_FLAGS, 'go'], { input })
  const rows = parse(stdout, { relax_column_count: true }).slice(1)
  assert.deepEqual(
    rows.map(([, , answer, error, extra]) => [answer, error.slice(0, 18), extra]),
    [
      ['ok', '', undefined],
      ['', 'Line 4 contains a ', undefined],
      ['', 'Line 5 has 3 cells', 'extra'],
      ['', 'Line 6 is not vali', undefined],
      ['ok', '', undefined],
      ['', 'Line 8 has an uncl', undefined],
      ['ok', '', undefined],
      ['ok', '', undefined],
      ['', 'Line 11 has an unc', undefined],
      ['ok', '', undefined],
    ],
  )
  assert.equal(code, 2)
  assert.match(stderr, /Line 8 has an unclosed quote/)
})

test('records are streamed, and a rerun with -s sends only new records', async (t) => {
  const fixture = await createFixture(t)
  const subprocess = fixture.start(['-s', 'job', ...CSV_FLAGS, 'go'], { input: null })
  subprocess.child.stdin.write('a,b\n1,2\n')
  await waitUntil(() => subprocess.stdout === 'a,b,answer,error\n1,2,ok,\n')
  subprocess.child.stdin.end()
  await subprocess.done
  const { stdout } = await fixture.run(['-s', 'job', ...CSV_FLAGS, 'go'], { input: 'a,b\n1,2\n3,4\n' })
  assert.deepEqual([stdout, fixture.requests.length], ['a,b,answer,error\n1,2,ok,\n3,4,ok,\n', 2])
})

test('the delimiter and the header are detected where the input determines them', async () => {
  const cases = [
    ['Name, first;Price\nDoe;1,50\nRoe;2,5,0\n', ['Name, first¦Price', 'Doe¦1,50', 'Roe¦2,5,0']],
    ['"Name, first";"Price, net"\n"Doe, J";1,50\n', ['Name, first¦Price, net', 'Doe, J¦1,50']],
    ['id;Price, net;x\n1;5;a\n2;6,5;b\n', ['id¦Price, net¦x', '1¦5¦a', '2¦6,5¦b']],
    ['id,genres,note\n1,a|b\n2,c|d\n', ['id¦genres¦note', '1¦a|b', '2¦c|d']],
    ['"Unit\nprice, net";name\n1,5;a\n', ['Unit\nprice, net¦name', '1,5¦a']],
    ['id,"a;\nb;c"\n1,2\n', ['id¦a;\nb;c', '1¦2']],
    ['a,b,c\n1\n2,3\n4\n', ['a¦b¦c', '1', '2¦3', '4']],
    ['id, text\n1, "a, b"\n', ['id¦ text', '1¦a, b']],
    ['text\nHello; world\nBye; now\nSee; you\n', ['text', 'Hello; world', 'Bye; now', 'See; you']],
    ['Report\n\nid;a;b\n1;2\n3;4;5\n', ['id¦a¦b', '1¦2', '3¦4¦5']],
    ['Report\nid,a\n1,2\n', ['id¦a', '1¦2']],
    ['id\ttext\n1\t"open\n2\tb\n3\tclose"\n', ['id¦text', '1¦"open', '2¦b', '3¦close"']],
    ['id\ta\tb\n1\t"x\ty\n2\tz\n3\t5" nail\ty\n', ['id¦a¦b', '1¦"x¦y', '2¦z', '3¦5" nail¦y']],
    ['id\ta\tb\n1\t"\t"\n2\t"x\ty"\tz\n', ['id¦a¦b', '1¦"¦"', '2¦x\ty¦z']],
    ['id\ta\tb\n1\t"two\nlines"\tx\n2\ty\t"if:\n\tthen"\n', ['id¦a¦b', '1¦two\nlines¦x', '2¦y¦if:\n\tthen']],
    ['id,text\n1,"Dear Bob\nthanks, Al"\n', ['id¦text', '1¦Dear Bob\nthanks, Al']],
  ]
  for (const [input, expectedRows] of cases) assert.deepEqual(await readTable(input), expectedRows, input)
})

test('an input with two readings is rejected, and read with a delimiter', async () => {
  const cases = [
    ['Name, first;Price, net\nDoe, J;1,50\n', ';', ['Name, first¦Price, net', 'Doe, J¦1,50']],
    ['Name, first;Price;Note\nDoe, J;1\nRoe, K;2;x\n', ';', ['Name, first¦Price¦Note', 'Doe, J¦1', 'Roe, K¦2¦x']],
    ['Price\n1,50\n2,30\n', '\t', ['Price', '1,50', '2,30']],
    ['text\nHello, world\nBye, now\n', '\t', ['text', 'Hello, world', 'Bye, now']],
    ['Report\nid, a\n1, 2\n', ',', ['id¦ a', '1¦ 2']],
    ['a,b§c\n1,2,3§4\n', '§', ['a,b¦c', '1,2,3¦4']],
  ]
  for (const [input, delimiter, expectedRows] of cases) {
    await assert.rejects(readTable(input), /--delimiter/, input)
    assert.deepEqual(await readTable(input, delimiter), expectedRows)
  }
})

test('an ambiguous delimiter, a legacy encoding and binary data are rejected before any request', async (t) => {
  const fixture = await createFixture(t, (request) => Object.keys(getCsvRecord(request))[0])
  const ambiguousInput = 'Name, first;Price, net\nDoe, J;1,50\n'
  const cases = [
    [ambiguousInput, [], /Add --delimiter ',' \(3 columns\) or --delimiter ';' \(2 columns\)/],
    [Buffer.from('a,b\n1,2\n3,caf\xe9\n', 'latin1'), [], /Line 3 of stdin is not valid UTF-8.*iconv/],
    [Buffer.from('PK\x03\x04\x14\0\0'), [], /binary data/],
    ['```csv\na,b\n1,2\n```\n', [], /Markdown fence/],
    ['a,b\n1,2\n', ['--delimiter', ';;'], /Invalid --delimiter value ";;"/],
  ]
  for (const [input, flags, message] of cases) {
    const { code, stdout, stderr } = await fixture.run([...CSV_FLAGS, ...flags, 'go'], { input })
    assert.deepEqual([code, stdout, fixture.requests.length], [2, '', 0])
    assert.match(stderr, message)
  }
  const { stdout } = await fixture.run([...CSV_FLAGS, '--delimiter', ';', 'go'], { input: ambiguousInput })
  assert.equal(stdout, 'Name, first;Price, net;answer;error\nDoe, J;1,50;"Name, first";\n')
})

test('omitted trailing cells are empty, and inherited schema properties get columns', async (t) => {
  const fixture = await createFixture(t, (request) => JSON.stringify({ base: getCsvRecord(request).c, own: 1 }))
  const schema = {
    allOf: [{ $ref: '#/$defs/a~1b' }],
    properties: { own: { type: 'integer' } },
    $defs: { 'a/b': { type: 'object', properties: { base: { type: 'string' } } } },
  }
  const input = 'a,"b\nb",c\n1\n2,3,x\n'
  const { stdout } = await fixture.run([...CSV_FLAGS, '--schema', JSON.stringify(schema), 'go'], { input })
  assert.equal(stdout, 'a,"b\nb",c,base,own,error\n1,,,,1,\n2,3,x,x,1,\n')
})

test('a schema has columns only if they can contain every answer', () => {
  const createObjectSchema = (name) => ({ type: 'object', properties: { [name]: {} } })
  const [a, b] = ['a', 'b'].map(createObjectSchema)
  assert.deepEqual(getSchemaColumns({ oneOf: [a, b, { type: 'null' }] }), ['a', 'b'])
  assert.deepEqual(getSchemaColumns({ ...a, required: ['c'], if: {}, else: b, allOf: [{ $ref: '#' }] }), [
    'a',
    'c',
    'b',
  ])
  assert.equal(getSchemaColumns({ anyOf: [a, { type: 'string' }] }), undefined)
  assert.equal(getSchemaColumns({ ...a, additionalProperties: { type: 'string' } }), undefined)
  assert.equal(getSchemaColumns({ ...a, allOf: [{ $ref: '#anchor' }] }), undefined)
})

test('--grep prints the preamble, the header and the matching records unchanged', async (t) => {
  const fixture = await createFixture(t, (request) => getCsvRecord(request).answer)
  const header = '\ufeffTitle;\r\nid;answer\r\n'
  const input = `${header}"1\n1";yes\r\n2;no\r\n\r\n=3;"yes";\r\n`
  const { code, stdout } = await fixture.run(['--grep', '--by', 'csv', 'is it'], { input })
  assert.deepEqual([code, stdout], [0, `${header}"1\n1";yes\r\n=3;"yes";\r\n`])
  const noMatch = await fixture.run(['--grep', '--by', 'csv', 'is it'], { input: `${header}2;no\r\n` })
  assert.deepEqual([noMatch.code, noMatch.stdout], [1, header])
})

const TEXT_UNITS = ['a', 'é', ' ', ',', ';', '\t', '"', '\n', '\r\n', '\r']
const createTextArbitrary = (maxLength) => fc.string({ unit: fc.constantFrom(...TEXT_UNITS), maxLength, size: 'max' })

test('any RFC 4180 table is read as csv-parse reads it', async () => {
  const table = fc.array(fc.array(createTextArbitrary(5), { minLength: 1, maxLength: 3 }), { maxLength: 12 })
  const formats = [fc.constantFrom(',', ';', '|'), fc.constantFrom('\n', '\r\n', '\r')]
  const property = fc.property(table, ...formats, async (rows, delimiter, lineEnding) => {
    const quoteCell = (text) => (/[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text)
    const text = [['x', 'y', 'z'], ...rows].map((cells) => cells.map(quoteCell).join(delimiter) + lineEnding).join('')
    assert.deepEqual(
      (await readRecords(text)).map(({ cells }) => cells),
      parse(text, { delimiter, relax_column_count: true }),
    )
  })
  await fc.assert(property, { seed: 1, numRuns: 500 })
})

test('the records of any text cover every byte once, and do not depend on the chunk size', () => {
  const inputs = [createTextArbitrary(60), fc.constantFrom(',', '\t'), fc.integer({ min: 1, max: 9 })]
  const property = fc.property(...inputs, (rows, delimiter, chunkSize) => {
    const bytes = Buffer.from(`x${delimiter}y${delimiter}z\n${rows}`)
    const expectedRecords = [...new CsvParser(delimiter).parseRecords(bytes, true)]
    assert.equal(expectedRecords.map((record) => record.bytes + record.lineEnding).join(''), `${bytes}`)
    const parser = new CsvParser(delimiter)
    const records = []
    for (let startOffset = 0, endOffset = 0; startOffset < bytes.length; startOffset += parser.consumedBytes) {
      endOffset += chunkSize
      records.push(...parser.parseRecords(bytes.subarray(startOffset, endOffset), endOffset >= bytes.length))
    }
    assert.deepEqual(records, expectedRecords)
  })
  fc.assert(property, { seed: 1, numRuns: 2000 })
})

test('unquoted TSV keeps one row per line, wherever its quotes are', async () => {
  const cell = fc.constantFrom('a', '"a', 'a"', '"', 'a"a')
  const property = fc.property(fc.array(fc.tuple(cell, cell), { maxLength: 6 }), async (rows) => {
    const lines = [['id', 'x', 'y'], ...rows.map((cells, index) => [index, ...cells])].map((cells) => cells.join('\t'))
    assert.deepEqual(
      (await readRecords(lines.join('\n'))).map(({ cells, hasUnclosedQuote }) => !hasUnclosedQuote && cells.join('\t')),
      lines,
    )
  })
  await fc.assert(property, { seed: 1, numRuns: 500 })
})
