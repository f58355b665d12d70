// A mock model hub on loopback, and a minimal model for it to serve.
import { createHash } from 'node:crypto'
import { once } from 'node:events'
import { createServer } from 'node:http'

export const HIDDEN_SIZE = 32
const TENSOR_SHAPES = {
  'model.embed_tokens': [4, HIDDEN_SIZE],
  'model.layers.0.input_layernorm': [HIDDEN_SIZE],
  'model.layers.0.self_attn.q_proj': [HIDDEN_SIZE, HIDDEN_SIZE],
  'model.layers.0.self_attn.k_proj': [HIDDEN_SIZE / 2, HIDDEN_SIZE],
  'model.layers.0.self_attn.v_proj': [HIDDEN_SIZE / 2, HIDDEN_SIZE],
  'model.layers.0.self_attn.o_proj': [HIDDEN_SIZE, HIDDEN_SIZE],
  'model.layers.0.post_attention_layernorm': [HIDDEN_SIZE],
  'model.layers.0.mlp.gate_proj': [8192, HIDDEN_SIZE],
  'model.layers.0.mlp.up_proj': [8192, HIDDEN_SIZE],
  'model.layers.0.mlp.down_proj': [HIDDEN_SIZE, 8192],
  'model.norm': [HIDDEN_SIZE],
}

/** Encodes bfloat16 tensors in which every element equals its 1-based row index. */
function encodeSafetensors(names) {
  const header = { __metadata__: { format: 'pt' } }
  let dataOffset = 0
  const data = names.map((name) => {
    const shape = TENSOR_SHAPES[name]
    const floats = Float32Array.from(
      { length: shape.reduce((a, b) => a * b) },
      (_, i) => 1 + Math.floor(i / shape.at(-1)),
    )
    const bytes = Buffer.from(Uint16Array.from(new Uint32Array(floats.buffer), (bits) => bits >>> 16).buffer)
    header[`${name}.weight`] = { dtype: 'BF16', shape, data_offsets: [dataOffset, dataOffset + bytes.length] }
    dataOffset += bytes.length
    return bytes
  })
  const json = Buffer.from(JSON.stringify(header))
  return Buffer.concat([Buffer.from(BigUint64Array.of(BigInt(json.length)).buffer), json, ...data])
}

export function createTinyModel(config = {}) {
  const names = Object.keys(TENSOR_SHAPES)
  const shards = { 'one.safetensors': names.slice(0, 8), 'two.safetensors': names.slice(8) }
  const weightMapEntries = Object.entries(shards).flatMap(([file, tensorNames]) =>
    tensorNames.map((name) => [`${name}.weight`, file]),
  )
  const json = {
    'config.json': {
      model_type: 'llama',
      vocab_size: 4,
      hidden_size: HIDDEN_SIZE,
      intermediate_size: 8192,
      num_hidden_layers: 1,
      num_attention_heads: 8,
      num_key_value_heads: 4,
      max_position_embeddings: 512,
      rms_norm_eps: 1e-5,
      tie_word_embeddings: true,
      ...config,
    },
    'tokenizer.json': {
      pre_tokenizer: { type: 'ByteLevel' },
      added_tokens: [{ id: 3, content: '<|end|>', special: true }],
      model: { type: 'BPE', vocab: { a: 0, é: 1, aé: 2 }, merges: [['a', 'é']] },
    },
    'tokenizer_config.json': { eos_token: '<|end|>', chat_template: '{{ messages[0].content }}' },
    'model.safetensors.index.json': { weight_map: Object.fromEntries(weightMapEntries) },
  }
  return Object.fromEntries([
    ...Object.entries(json).map(([name, fields]) => [name, Buffer.from(JSON.stringify(fields))]),
    ...Object.entries(shards).map(([name, tensorNames]) => [name, encodeSafetensors(tensorNames)]),
  ])
}

/**
 * Serves `files` by name for any repository. Like the real hub, it redirects to storage on another origin.
 * `hub.send(name, bytes, response)` can handle a download itself by returning true.
 */
export async function startHub(t, files) {
  const hub = { files, seen: [] }
  async function startServer(origin, handleRequest) {
    const server = createServer((request, response) => {
      const { method, url, headers } = request
      const name = url.split('/').at(-1)
      hub.seen.push({ origin, method, name, range: headers.range, authorization: headers.authorization })
      handleRequest(name, request, response)
    })
    await once(server.listen(0, '127.0.0.1'), 'listening')
    t.after(() => server.close().closeAllConnections())
    return `http://127.0.0.1:${server.address().port}`
  }
  const storageUrl = await startServer('storage', (name, { method, headers }, response) => {
    const [, rangeStart = 0, rangeEnd] = /(\d+)-(\d+)?/.exec(headers.range ?? '') ?? []
    const bytes = files[name].subarray(Number(rangeStart), rangeEnd && Number(rangeEnd) + 1)
    // The storage ETag has the format of a SHA-256 checksum, but is not the file's checksum.
    response.writeHead(headers.range ? 206 : 200, { 'content-length': bytes.length, etag: `"${'0'.repeat(64)}"` })
    if (method === 'HEAD' || rangeEnd || !hub.send?.(name, bytes, response)) response.end(bytes)
  })
  hub.url = await startServer('hub', (name, _, response) => {
    if (!files[name]) return response.writeHead(name.endsWith('.gguf') ? 403 : 404).end()
    const isGitBlob = name.endsWith('.json')
    const hash = isGitBlob ? createHash('sha1').update(`blob ${files[name].length}\0`) : createHash('sha256')
    const etag = `"${hash.update(files[name]).digest('hex')}"`
    response.writeHead(302, { location: `${storageUrl}/${name}`, 'x-linked-etag': etag }).end()
  })
  /** Returns the GET requests for `name` that have no range or an open-ended range. */
  hub.downloads = (name) =>
    hub.seen.filter(
      (request) =>
        request.origin === 'storage' && request.method === 'GET' && request.name === name && !/-\d/.test(request.range),
    )
  return hub
}
