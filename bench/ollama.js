// Serves the embedded model's GGUF file with Ollama, on a loopback port and with its own home directory.
import { execFileSync, spawn } from 'node:child_process'
import { once } from 'node:events'
import { writeFileSync } from 'node:fs'
import { join } from 'node:path'
import '../test/support/commonjs-globals.js'
import { resolveModelFile } from '../src/providers/embedded/weights.ts'
import { findFreePort, waitUntil } from '../test/support/fixture.js'
import { findExecutable } from './candidates.js'

const MODEL_NAME = 'embedded'

export async function createOllamaPeer(model, home) {
  const modelPath = await resolveModelFile(model, { signal: new AbortController().signal })
  const executable = findExecutable('ollama')
  const host = `127.0.0.1:${await findFreePort()}`
  const env = { PATH: process.env.PATH, HOME: home, OLLAMA_HOST: host, OLLAMA_NO_CLOUD: '1' }
  await using resources = new AsyncDisposableStack()
  const server = spawn(executable, ['serve'], { env, stdio: 'ignore' })
  const serverExit = once(server, 'exit')
  resources.defer(async () => {
    server.kill()
    await serverExit
  })

  async function requestApi(path, body) {
    const init = body && { method: 'POST', body: JSON.stringify({ model: MODEL_NAME, ...body }) }
    const response = await fetch(`http://${host}/api/${path}`, init)
    if (!response.ok) throw new Error(`Ollama's ${path} returned ${response.status}: ${await response.text()}`)
    return response.json()
  }

  await waitUntil(() => requestApi('version').catch(() => false))
  writeFileSync(join(home, 'Modelfile'), `FROM ${modelPath}\n`)
  execFileSync(executable, ['create', MODEL_NAME, '-f', join(home, 'Modelfile')], { env, stdio: 'ignore' })

  return Object.assign(resources.move(), {
    async unloadModel() {
      await requestApi('generate', { keep_alive: 0 })
      await waitUntil(async () => (await requestApi('ps')).models.length === 0)
    },
    async measureFirstToken(system, prompt) {
      const messages = [
        { role: 'system', content: system },
        { role: 'user', content: prompt },
      ]
      const startTime = performance.now()
      await requestApi('chat', { messages, stream: false, think: false, options: { num_predict: 1 } })
      return { seconds: (performance.now() - startTime) / 1000 }
    },
  })
}
