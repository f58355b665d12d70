// Tests downloading and converting weights. The npm stub on PATH always fails, so each run exits before inference.

import assert from 'node:assert/strict'
import { existsSync, readdirSync, readFileSync, rmSync, statSync, truncateSync } from 'node:fs'
import { createServer } from 'node:http'
import { dirname, join } from 'node:path'
import test from 'node:test'
import { gguf } from '@huggingface/gguf'
import * as fc from 'fast-check'
import { quantizeQ8 } from '../../src/providers/embedded/convert/quantize.ts'
import { createFixture, waitUntil } from '../support/fixture.js'
import { createTinyModel, HIDDEN_SIZE, startHub } from '../support/hub.js'

const INSTALL_FAILURE_PATTERN = /Could not install node-llama-cpp/

async function createHubFixture(t, files) {
  const hub = await startHub(t, files)
  const fixture = await createFixture(t, [], { HF_ENDPOINT: hub.url, HF_TOKEN: 'hf_0123456789' })
  fixture.env.PATH = join(fixture.write('../bin/npm', '#!/bin/sh\nexit 1\n', { mode: 0o755 }), '..')
  const getCachePath = (name) => join(fixture.home, '.cache/chat/weights', name)
  const runWithModel = async (model) => (await fixture.run(['-m', model, 'hi'])).stderr
  return {
    hub,
    box: fixture,
    cached: getCachePath,
    ask: runWithModel,
    converted: getCachePath('owner/repo/converted-Q8_0.gguf'),
  }
}

const dequantizeValue = (bytes, offset, index) =>
  new DataView(bytes.buffer, bytes.byteOffset).getFloat16(offset, true) * bytes.readInt8(offset + 2 + index)

test('a download reports size and progress, can be cancelled, resumes, and sends HF_TOKEN only to the Hub', async (t) => {
  const content = Buffer.alloc(3e6, 'GGUF and more ')
  const {
    hub,
    box: fixture,
    cached: getCachePath,
    ask: runWithModel,
  } = await createHubFixture(t, { 'm.gguf': content })
  const args = ['-m', 'hf://owner/repo/m.gguf', 'hi']
  const file = getCachePath('owner/repo/m.gguf')
  await fixture.run(['--dry-run', ...args])
  assert.deepEqual(hub.seen, [])

  hub.send = (_, bytes, response) => response.write(bytes.subarray(0, 1e6)) || true
  const terminal = await fixture.terminal(args)
  await terminal.waitFor(/\(3 MB\)[\s\S]*█+░+ 1 of 3 MB/)
  await waitUntil(() => statSync(`${file}.partial`).size === 1e6)
  terminal.type('\x03')
  assert.deepEqual([await terminal.done, existsSync(file)], [130, false])

  hub.send = undefined
  assert.match(await runWithModel(args[1]), INSTALL_FAILURE_PATTERN)
  assert.ok(readFileSync(file).equals(content))
  assert.equal(hub.downloads('m.gguf').at(-1).range, 'bytes=1000000-')
  assert.ok(hub.seen.every(({ origin, authorization }) => Boolean(authorization) === (origin === 'hub')))
})

test('a missing npm is reported before any download', async (t) => {
  const { hub, box: fixture } = await createHubFixture(t, { 'm.gguf': Buffer.from('GGUF') })
  rmSync(join(fixture.env.PATH, 'npm'))
  const { code, stderr } = await fixture.run(['-m', 'hf://owner/repo/m.gguf', 'hi'])
  assert.deepEqual([code, hub.seen], [2, []])
  assert.match(stderr, /requires npm.*Install npm/)
})

test('a corrupt download or cached file is downloaded again', async (t) => {
  const content = Buffer.alloc(1e5, 'GGUF and more ')
  const { hub, cached: getCachePath, ask: runWithModel } = await createHubFixture(t, { 'm.gguf': content })
  const file = getCachePath('owner/repo/m.gguf')
  hub.send = (_, bytes, response) => response.end(Buffer.alloc(bytes.length))
  assert.match(
    await runWithModel('hf://owner/repo/m.gguf'),
    /does not match the Hub's checksum[\s\S]*checksum verification twice/,
  )
  assert.ok(!existsSync(file))

  hub.send = undefined
  await runWithModel('hf://owner/repo/m.gguf')
  truncateSync(file, 500)
  assert.match(await runWithModel('hf://owner/repo/m.gguf'), /is corrupt/)
  assert.ok(readFileSync(file).equals(content))
})

test('safetensors are converted once to a single GGUF file, and intermediate files are deleted', async (t) => {
  const {
    hub,
    ask: runWithModel,
    converted: convertedPath,
  } = await createHubFixture(t, createTinyModel({ rope_parameters: { rope_theta: 5e5 } }))
  assert.match(await runWithModel('hf://owner/repo'), /downloading 2 MB and converting it to 1 MB/)
  assert.deepEqual(readdirSync(dirname(convertedPath)), ['converted-Q8_0.gguf', 'converted-Q8_0.gguf.json'])

  const { metadata, tensorInfos, tensorDataOffset } = await gguf(convertedPath, { allowLocalFile: true })
  assert.deepEqual(metadata['tokenizer.ggml.tokens'], ['a', 'é', 'aé', '<|end|>'])
  assert.deepEqual(metadata['tokenizer.ggml.merges'], ['a é'])
  assert.deepEqual([metadata['tokenizer.ggml.eos_token_id'], metadata['llama.rope.freq_base']], [3, 5e5])
  const bytes = readFileSync(convertedPath)
  const readFirstRows = (name) => {
    const start = Number(tensorDataOffset + tensorInfos.find((tensor) => tensor.name === name).offset)
    return Array.from({ length: 8 }, (_, row) => Math.round(dequantizeValue(bytes, start + row * (HIDDEN_SIZE + 2), 0)))
  }
  assert.deepEqual(readFirstRows('blk.0.attn_k.weight'), [1, 3, 2, 4, 5, 7, 6, 8])
  assert.deepEqual(readFirstRows('blk.0.ffn_up.weight'), [1, 2, 3, 4, 5, 6, 7, 8])

  hub.seen.length = 0
  assert.match(await runWithModel('hf://owner/repo'), INSTALL_FAILURE_PATTERN)
  assert.deepEqual(hub.seen, [])
})

test('a killed conversion resumes after the last completed file, and concurrent runs convert once', async (t) => {
  const {
    hub,
    box: fixture,
    ask: runWithModel,
    converted: convertedPath,
    cached: getCachePath,
  } = await createHubFixture(t, createTinyModel())
  hub.send = (name, bytes, response) => name === 'two.safetensors' && (response.write(bytes.subarray(0, 1000)) || true)
  const chatProcess = fixture.start(['-m', 'hf://owner/repo', 'hi'])
  await waitUntil(() => statSync(`${convertedPath}.work/two.safetensors.partial`, { throwIfNoEntry: false })?.size)
  chatProcess.child.kill('SIGKILL')
  await chatProcess.done
  hub.send = undefined
  assert.match(await runWithModel('hf://owner/repo'), INSTALL_FAILURE_PATTERN)
  assert.equal(hub.downloads('one.safetensors').length, 1)

  for (const stderr of await Promise.all([runWithModel('hf://other/repo'), runWithModel('hf://other/repo')]))
    assert.match(stderr, INSTALL_FAILURE_PATTERN)
  assert.equal(hub.downloads('one.safetensors').length, 2)
  assert.ok(readFileSync(convertedPath).equals(readFileSync(getCachePath('other/repo/converted-Q8_0.gguf'))))
})

test('an unsupported model is rejected with the reason before its weights are downloaded', async (t) => {
  const cases = [
    [{ model_type: 'qwen3' }, /unsupported architecture "qwen3". Expected one of: llama, smollm3, granite/],
    [{ rope_scaling: { rope_type: 'llama3' } }, /rope scaling of type llama3/],
    [{ attention_bias: true }, /attention_bias: true/],
    [{ num_hidden_layers: 2 }, /required tensor model.layers.1\S+ is missing/],
    [{ vocab_size: 2 }, /out of range for vocab_size 2/],
  ]
  for (const [config, expected] of cases) {
    const { hub, ask: runWithModel } = await createHubFixture(t, createTinyModel(config))
    assert.match(await runWithModel('hf://owner/repo'), expected)
    assert.deepEqual(hub.downloads('one.safetensors'), [])
  }
})

test('the default model uses the prebuilt GGUF file if available, and otherwise converts the original', async (t) => {
  const withoutPrebuiltFile = await createHubFixture(t, createTinyModel())
  assert.match(
    await withoutPrebuiltFile.ask('local'),
    /ggml-org.* is unavailable on the Hub \(HTTP 403\). Using the original weights/,
  )
  assert.ok(existsSync(withoutPrebuiltFile.cached('HuggingFaceTB/SmolLM3-3B/converted-Q8_0.gguf')))

  const withPrebuiltFile = await createHubFixture(t, {
    ...createTinyModel(),
    'SmolLM3-Q4_K_M.gguf': Buffer.from('GGUF'),
  })
  assert.match(await withPrebuiltFile.ask('local'), INSTALL_FAILURE_PATTERN)
  assert.deepEqual(new Set(withPrebuiltFile.hub.seen.map(({ name }) => name)), new Set(['SmolLM3-Q4_K_M.gguf']))
})

test('a download that exceeds the available disk space is rejected before it starts', async (t) => {
  const { box: fixture, ask: runWithModel } = await createHubFixture(t, {})
  const methods = []
  const server = createServer(({ method }, response) => {
    methods.push(method)
    response.writeHead(200, { 'content-length': 1e15 }).end()
  })
  await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve))
  t.after(() => server.close().closeAllConnections())
  fixture.env.HF_ENDPOINT = `http://127.0.0.1:${server.address().port}`
  assert.match(await runWithModel('hf://owner/repo/m.gguf'), /requires 1000000.0 GB .* is available. Free disk space/)
  assert.deepEqual(methods, ['HEAD'])
})

test('a model directory is converted once, and reconverted when its files change', async (t) => {
  const { box: fixture, ask: runWithModel } = await createHubFixture(t, {})
  const writeModelFiles = (files) =>
    Object.entries(files).map(([name, bytes]) => fixture.write(`my model/${name}`, bytes))
  writeModelFiles(createTinyModel())
  assert.match(await runWithModel('./my model'), /converting it to/)
  assert.doesNotMatch(await runWithModel(join(fixture.cwd, 'my model/')), /converting/)
  writeModelFiles({ 'config.json': `\ufeff${createTinyModel()['config.json']}\r\n` })
  assert.match(await runWithModel('~/work/my model'), /converting it to[\s\S]*Could not install/)

  writeModelFiles({ 'two.safetensors': 'version https://git-lfs.github.com/spec/v1\n' })
  assert.match(await runWithModel('./my model'), /two.safetensors is truncated .*git lfs pull/)
  fixture.write('lora/adapter_config.json', '{}')
  assert.match(await runWithModel('./lora'), /only an adapter. Merge/)
  assert.match(await runWithModel('./missing'), /Cannot read the model .*missing/)
})

test('Q8_0 values are within half a quantization step of the input', async () => {
  const block = fc.array(fc.float({ min: -1000, max: 1000, noNaN: true }), { minLength: 32, maxLength: 32 })
  const property = fc.property(block, (numbers) => {
    const bytes = Buffer.from(quantizeQ8(Float32Array.from(numbers)))
    const step = Math.max(...numbers.map(Math.abs)) / 127
    for (const [index, number] of numbers.entries()) {
      assert.ok(Math.abs(dequantizeValue(bytes, 0, index) - number) <= step * 0.501 + 2 ** -24)
    }
  })
  await fc.assert(property, { seed: 1, numRuns: 500 })
  assert.throws(() => quantizeQ8(new Float32Array(32).fill(Number.NaN)), /contains Infinity, NaN/)
})

test('a profile sets the default tools, filter jobs use filterTools, and -t overrides both', async (t) => {
  const fixture = await createFixture(t)
  const getEnabledTools = async (args, input) => {
    const { stdout } = await fixture.run(['--dry-run', '-y', ...args], { input })
    return (JSON.parse(stdout).tools ?? []).map((tool) => tool.function.name)
  }
  assert.ok((await getEnabledTools(['-m', 'local', 'hi'])).includes('edit'))
  assert.ok(!(await getEnabledTools(['-m', 'local', 'hi'])).includes('subagent'))
  assert.deepEqual(await getEnabledTools(['-m', 'local', 'write a commit message'], 'a diff'), [])
  assert.deepEqual(await getEnabledTools(['-m', 'local', '--cmd', 'list files']), [])
  assert.deepEqual(await getEnabledTools(['-m', 'local', '-t', 'plan', 'hi'], 'text'), ['plan'])

  fixture.configure('config.yaml', { profiles: { custom: { tools: ['read', 'write'], filterTools: ['grep'] } } })
  await fixture.run(['-y', 'hi'])
  await fixture.run(['-c', '-y', 'sum up'], { input: 'text' })
  await fixture.run(['-c', 'why'])
  await fixture.run(['-c', '-y', 'now fix it'])
  const defaultTools = ['read', 'write']
  assert.deepEqual([0, 1, 2, 3].map(fixture.getToolNames), [defaultTools, ['grep'], ['grep'], defaultTools])
})
