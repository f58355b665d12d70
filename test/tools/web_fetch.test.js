import assert from 'node:assert/strict'
import { once } from 'node:events'
import { createServer } from 'node:http'
import test from 'node:test'
import { brotliCompressSync, gzipSync } from 'node:zlib'
import { createFixture, createToolCallReply, waitUntil } from '../support/fixture.js'
import { PNG } from '../support/samples.js'

/** Each page is HTML, `{ status?, body?, ...headers }`, or a function of the response. */
async function startWebServer(t, pages) {
  const receivedRequests = []
  const server = createServer((request, response) => {
    receivedRequests.push(request)
    const page = pages[request.url] ?? { status: 404, body: '<p>No such page</p>' }
    if (typeof page === 'function') return page(response)
    const { status = 200, body, ...headers } = typeof page === 'string' ? { body: page } : page
    response.writeHead(status, { 'content-type': 'text/html', ...headers }).end(body)
  })
  await once(server.listen(0, '127.0.0.1'), 'listening')
  t.after(() => server.close().closeAllConnections())
  const host = `127.0.0.1:${server.address().port}`
  return { host, url: `http://${host}`, seen: receivedRequests }
}

async function fetchUrls(t, urls, { flags = ['--yes'], config } = {}) {
  const fixture = await createFixture(t, [{ calls: urls.map((url) => ({ name: 'web_fetch', args: { url } })) }, 'ok'])
  if (config) fixture.configure('config.yaml', config)
  const { code, stderr } = await fixture.run([...flags, 'go'])
  assert.equal(code, 0, stderr)
  return fixture.getToolResults()
}

/** Returns the tool result for each of `pages`, without the `URL:` line. */
async function fetchPages(t, pages, options) {
  const { url } = await startWebServer(t, Object.fromEntries(pages.map((page, index) => [`/${index}`, page])))
  const urls = pages.map((_, index) => `${url}/${index}`)
  return (await fetchUrls(t, urls, options)).map((result) => result.replace(/^URL: .*\n\n/, ''))
}

const createRedirect = (location) => ({ status: 302, location })

test('HTML becomes Markdown with absolute links, tables and code, and without scripts', async (t) => {
  const page = `<!doctype html><html><head><title>Guide</title><style>p{}</style><script>alert(1)</script></head>
    <body><h1>snake_case &amp; more</h1><svg><title>icon</title></svg>
    <p><a href="../b?x=1">next</a> <a href="javascript:void(0)">menu</a> <img alt="dot" src="data:image/png;base64,AA">
    <table><thead><tr><th>Key<th>Value</thead><tr><td>a|b<td><p>1</p><tr><td><td>2</table>
    <table><tr><td><h2>Layout</h2><pre>if x:\n  y</pre></table>
    <pre><code class="language-js">a &lt; b</code></pre>`
  const { url, seen: receivedRequests } = await startWebServer(t, {
    '/docs/a': page,
    '/base': '<base href="/v2/"><a href="x">x</a>',
  })
  const [result, baseTagResult] = await fetchUrls(t, [`${url}/docs/a`, `${url}/base`])
  const blocks = [
    `URL: ${url}/docs/a`,
    'Title: Guide',
    '# snake_case & more',
    `[next](${url}/b?x=1) menu dot`,
    '| Key | Value |\n| --- | --- |\n| a\\|b | 1 |\n|  | 2 |',
    '## Layout',
    '```\nif x:\n  y\n```',
    '```js\na < b\n```',
  ]
  assert.equal(result, blocks.join('\n\n'))
  assert.ok(baseTagResult.endsWith(`[x](${url}/v2/x)`))
  assert.equal(receivedRequests[0].headers.authorization, undefined)
})

test('charsets, content encodings and non-HTML text types are decoded', async (t) => {
  const encodeLatin1 = (text) => Buffer.from(text, 'latin1')
  const results = await fetchPages(t, [
    { 'content-type': 'Text/HTML; Charset="ISO-8859-1"', body: encodeLatin1('\x93caf\xe9\x94') },
    { body: encodeLatin1('<meta charset=shift_jis>\x94\x4c') },
    '\ufeffcafé',
    { 'content-encoding': 'gzip', body: gzipSync('<b>gzip</b>') },
    { 'content-encoding': 'br', body: brotliCompressSync('<b>br</b>') },
    { 'content-type': 'application/ld+json', body: '{"a":"<b>"}' },
    '<script>render()</script>',
  ])
  assert.deepEqual(results, ['“café”', '猫', 'café', '**gzip**', '**br**', '{"a":"<b>"}', '[The page has no text.]'])
})

test('failures and exceeded limits are reported', async (t) => {
  const streamUnboundedBody = (response) => {
    const writeChunk = () => response.write('x'.repeat(1 << 20))
    response.on('drain', writeChunk)
    writeChunk()
  }
  const cases = [
    [undefined, /returned HTTP 404\. No such page/],
    [{ 'content-type': 'application/pdf', body: '%PDF' }, /unsupported Content-Type application\/pdf\. Expected text/],
    [{ 'content-type': 'text/html; charset=klingon', body: 'x' }, /Unsupported charset "klingon"/],
    [streamUnboundedBody, /limit of 5 MB/],
    [{ 'content-encoding': 'gzip', body: gzipSync(Buffer.alloc(20 << 20)) }, /limit of 5 MB/],
    [{ 'content-encoding': 'gzip', body: 'not packed' }, /header check/],
    [(response) => response.write('half', () => response.destroy()), /aborted/],
    [`${'<div>'.repeat(600)}x`, /more than 500 elements deep/],
    [`${'<span>'.repeat(50_000)}x`, /more than 500 elements deep/],
  ]
  const results = await fetchPages(
    t,
    cases.map(([page]) => page),
  )
  for (const [index, [, message]] of cases.entries())
    assert.match(results[index], RegExp(`^Error: .*${message.source}`))
})

test('a page with too many tags is truncated with a note', async (t) => {
  const [result] = await fetchPages(t, [`<p>start${`<p>${'<!---->'.repeat(1000)}`.repeat(130)}<p>end`])
  assert.equal(result, '[Only the first 120000 tags of the page were read.]\n\nstart')
})

test('the timeout covers the headers and the body', async (t) => {
  const results = await fetchPages(t, [() => {}, (response) => response.write('start')], {
    config: { webTimeout: 0.3 },
  })
  assert.deepEqual(results, Array(2).fill('Error: The request timed out after 0.3 s (webTimeout in config.yaml).'))
})

test('an interrupt aborts the request', async (t) => {
  const { url, seen: receivedRequests } = await startWebServer(t, { '/': (response) => response.write('start') })
  const fixture = await createFixture(t, [createToolCallReply('web_fetch', { url })])
  const chatProcess = fixture.start(['--yes', 'go'])
  await waitUntil(() => receivedRequests.length > 0)
  chatProcess.child.kill('SIGINT')
  assert.equal((await chatProcess.done).code, 130)
})

test('a long page is truncated, and its full text is saved to a spill file', async (t) => {
  const { url } = await startWebServer(t, { '/': `${'<p>some words</p>'.repeat(5000)}<p>The end` })
  const fixture = await createFixture(t, [createToolCallReply('web_fetch', { url }), 'ok'])
  await fixture.run(['--yes', 'go'])
  const [result] = fixture.getToolResults()
  assert.ok(result.length < 21_000)
  assert.match(fixture.read(result.match(/whole text in (.*)\]$/)[1]), /^URL: .*\n\n(some words\n\n){5000}The end$/)
})

test('only http and https URLs without credentials are accepted, also as redirect targets', async (t) => {
  const {
    url,
    host,
    seen: receivedRequests,
  } = await startWebServer(t, { '/file': createRedirect('file:///none'), '/loop': createRedirect('/loop') })
  const results = await fetchUrls(t, ['file:///none', 'words', `${url}/file`, `http://a:b@${host}/`, `${url}/loop`])
  for (const result of results.slice(0, 3)) assert.match(result, /^Error: .* is not an http:\/\/ or https:\/\/ URL/)
  assert.match(results[3], /user name or password/)
  assert.match(results[4], /redirects more than 10 times/)
  assert.equal(receivedRequests.length, 1 + 11)
})

test('approval is per host and applies to redirects', async (t) => {
  const otherServer = await startWebServer(t, { '/': 'elsewhere' })
  const pages = {
    '/in': createRedirect(Buffer.from('/é').toString('latin1')),
    '/%C3%A9': 'here',
    '/out': createRedirect(otherServer.url),
  }
  const { url, host } = await startWebServer(t, pages)
  const flags = ['--allow', `web_fetch(${host})`]

  assert.deepEqual(await fetchUrls(t, [`${url}/in`, `${url}/out`], { flags }), [
    `URL: ${url}/%C3%A9\n\nhere`,
    `${url}/out redirects to another host. To follow it, call web_fetch with ${otherServer.url}/`,
  ])
  const fixture = await createFixture(t, [createToolCallReply('web_fetch', { url: otherServer.url }), 'ok'])
  assert.equal((await fixture.run([...flags, 'go'])).code, 5)
  const config = { permissions: { deny: [`web_fetch(${otherServer.host})`] } }
  assert.match((await fetchUrls(t, [`${url}/out`], { config }))[0], /^Error: .*rules deny/)
  const anyPortConfig = { permissions: { deny: ['web_fetch(127.0.0.1)'] } }
  assert.match((await fetchUrls(t, [otherServer.url], { config: anyPortConfig }))[0], /^Error: /)
  assert.equal(otherServer.seen.length, 0)

  const bothHostsFlags = [...flags, '--allow', `web_fetch(${otherServer.host})`]
  assert.deepEqual(await fetchUrls(t, [`${url}/out`], { flags: bothHostsFlags }), [
    `URL: ${otherServer.url}/\n\nelsewhere`,
  ])
})

/** Returns the user message that `-f` creates from `urls`, and stderr. */
async function attachUrls(t, urls, env) {
  const fixture = await createFixture(t, ['ok'], env)
  const { code, stderr } = await fixture.run([...[urls].flat().flatMap((url) => ['-f', url]), 'go'])
  assert.equal(code, fixture.requests.length > 0 ? 0 : 2, stderr)
  return { content: fixture.requests[0]?.body.messages.at(-1).content, stderr }
}

test('-f attaches a full page as Markdown, and text, images and PDFs unconverted', async (t) => {
  const longText = 'word '.repeat(10_000)
  const { url } = await startWebServer(t, {
    '/old': createRedirect('/page'),
    '/page': {
      'content-encoding': 'gzip',
      body: gzipSync(Buffer.from(`<meta charset=latin1><h1>Caf\xe9</h1>${longText}end`, 'latin1')),
    },
    '/text': { 'content-type': 'text/csv; charset=windows-1252', body: Buffer.from('<b>\x80</b>', 'latin1') },
    '/code': { 'content-type': 'application/octet-stream', body: '<b>x</b>' },
    '/a.png': { 'content-type': 'image/png', body: PNG },
    '/a.pdf': '%PDF-1.4\n',
  })
  const formatAttachment = (path, text) => `<file name="${url}${path}">\n${text}\n</file>\n\n`
  const { content } = await attachUrls(t, [`${url}/old`, `${url}/text`, `${url}/code`])
  assert.equal(
    content,
    `${formatAttachment('/old', `# Café\n\n${longText}end`)}${formatAttachment('/text', '<b>€</b>')}${formatAttachment('/code', '<b>x</b>')}go`,
  )
  const media = JSON.stringify((await attachUrls(t, [`${url}/a.png`, `${url}/a.pdf`])).content)
  assert.ok(media.includes(`data:image/png;base64,${PNG.toString('base64')}`))
  assert.match(media, /data:application\/pdf/)
})

test('-f rejects content that it cannot attach in full, and sends no model request', async (t) => {
  const pages = {
    '/loop': [createRedirect('/loop'), /more than 10 times/],
    '/file': [createRedirect('file:///none'), /Invalid redirect target with the scheme "file:"\. Expected an http:/],
    '/gone': [{ status: 404, body: 'Gone' }, /returned HTTP 404/],
    '/empty': ['<script>draw()</script>', /no text/],
    '/tags': ['<br>'.repeat(120_001), /limit of 120000 tags/],
    '/bomb': [{ 'content-encoding': 'gzip', body: gzipSync(Buffer.alloc(25 << 20)) }, /limit of 24 MB/],
    '/cut': [
      (response) => response.writeHead(200, { 'content-length': 99 }).write('half', () => response.destroy()),
      /abort/,
    ],
  }
  const { url } = await startWebServer(
    t,
    Object.fromEntries(Object.entries(pages).map(([path, [page]]) => [path, page])),
  )
  for (const [path, [, expectedError]] of Object.entries(pages)) {
    const { content, stderr } = await attachUrls(t, url + path)
    assert.equal(content, undefined)
    assert.match(stderr, new RegExp(`Cannot attach ${url}${path}: .*${expectedError.source}`))
  }
})

test('URL credentials are sent only to their origin and omitted from names, links and errors', async (t) => {
  const otherServer = await startWebServer(t, { '/': 'There' })
  const { host, seen: receivedRequests } = await startWebServer(t, {
    '/?id=1&token=t0ken': '<a href="#top">a</a> <a href=b>b</a>',
    '/away': createRedirect(otherServer.url),
  })
  const createUrlWithCredentials = (path) => `http://me:pa55@${host}${path}`
  const { content } = await attachUrls(t, [
    createUrlWithCredentials('/?id=1&token=t0ken'),
    createUrlWithCredentials('/away'),
  ])
  assert.ok(content.includes(`name="http://${host}/?id=1&token=hidden"`))
  assert.doesNotMatch(
    content + (await attachUrls(t, createUrlWithCredentials('/none?api_key=t0ken'))).stderr,
    /pa55|t0ken/,
  )
  assert.equal(receivedRequests[0].headers.authorization, `Basic ${btoa('me:pa55')}`)
  assert.equal(otherServer.seen[0].headers.authorization, undefined)
})

test('a public page cannot redirect -f to a private address in any notation', async (t) => {
  const privateServer = await startWebServer(t, { '/': 'Private' })
  const { port } = new URL(privateServer.url)
  const hosts = ['127.0.0.1', 'localhost', '2130706433', '[::ffff:127.0.0.1]']
  // The mock proxy responds for this IP address, which is reserved for documentation.
  const publicOrigin = 'http://203.0.113.1'
  const pages = Object.fromEntries(
    hosts.map((host, index) => [`${publicOrigin}/${index}`, createRedirect(`http://${host}:${port}/`)]),
  )
  const proxy = await startWebServer(t, pages)
  for (const url of Object.keys(pages)) {
    assert.match((await attachUrls(t, url, { HTTP_PROXY: proxy.url })).stderr, /redirects to the private URL/)
  }
  assert.equal(privateServer.seen.length, 0)
})

test('superscripts, subscripts, strikethrough and merged cells are preserved in Markdown', async (t) => {
  const rows = [
    '<tr><th>City<th colspan=2>Count',
    '<tr><td rowspan=2>Oslo<td>2020<td rowspan=2>5',
    '<tr><td>2021',
    '<tr><td colspan=2>Total<td rowspan=9>12',
  ]
  const pages = [
    '2<sup>10</sup>, CO<sub>2</sub>, 1<sup>st</sup>, 1998<sup>[4]</sup>, <s>$50</s> $40',
    `<table>${rows.join('')}</table><table><tr><td>next</table>`,
  ]
  assert.deepEqual(await fetchPages(t, pages), [
    '2^{10}, CO_{2}, 1st, 1998[4], ~~$50~~ $40',
    '| City | Count | Count |\n| --- | --- | --- |\n| Oslo | 2020 | 5 |\n| Oslo | 2021 | 5 |\n| Total |  | 12 |\n\n| next |',
  ])
})

test('-f rejects a page that has only a title', async (t) => {
  const { url } = await startWebServer(t, { '/': '<title>App</title><div id=root></div><script>draw()</script>' })
  const { code, stderr } = await (await createFixture(t)).run(['-f', `${url}/`, 'hi'])
  assert.deepEqual([code, /rendered by JavaScript/.test(stderr)], [2, true])
})
