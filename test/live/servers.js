// Starts real inference servers on loopback with a small model. Downloads are cached in LIVE_DIR between runs.
import { execFileSync, spawn } from 'node:child_process'
import { existsSync, mkdirSync, writeFileSync } from 'node:fs'
import { tmpdir } from 'node:os'
import { join } from 'node:path'
import { findFreePort, waitUntil } from '../support/fixture.js'

const REPOSITORY = process.env.LIVE_MODEL ?? 'HuggingFaceTB/SmolLM2-360M-Instruct'
const MODEL_FILES = [
  'config.json',
  'generation_config.json',
  'tokenizer.json',
  'tokenizer_config.json',
  'model.safetensors',
]

export const CONTEXT_WINDOW_TOKENS = 2048
const liveDirectory = process.env.LIVE_DIR ?? join(tmpdir(), 'chat-live')

const runCommand = (command, args, options) =>
  execFileSync(command, args, { encoding: 'utf8', stdio: ['ignore', 'pipe', 'ignore'], ...options })

function installProgram(name, condaPackage) {
  const prefix = join(liveDirectory, name)
  const path = join(prefix, 'bin', name)
  if (!existsSync(path))
    runCommand('micromamba', ['create', '-y', '-p', prefix, '-c', 'conda-forge', `${condaPackage}=*=cpu*`])
  return path
}

async function startServer(command, args, env, port) {
  const child = spawn(command, args, { env, stdio: 'ignore' })
  const url = `http://127.0.0.1:${port}/v1`
  await waitUntil(() =>
    fetch(`${url}/models`).then(
      ({ ok }) => ok,
      () => false,
    ),
  )
  return { url, stop: () => child.kill() }
}

function downloadWeights() {
  const weightsDirectory = join(liveDirectory, 'weights', REPOSITORY)
  mkdirSync(weightsDirectory, { recursive: true })
  for (const file of MODEL_FILES.filter((name) => !existsSync(join(weightsDirectory, name)))) {
    runCommand('curl', [
      '-fL',
      '--remove-on-error',
      '-o',
      join(weightsDirectory, file),
      `https://huggingface.co/${REPOSITORY}/resolve/main/${file}`,
    ])
  }
  return weightsDirectory
}

/** Ollama also converts the weights to the GGUF file that llama.cpp loads. */
export async function startOllama() {
  const ollama = installProgram('ollama', 'ollama')
  const port = await findFreePort()
  const env = {
    ...process.env,
    HOME: liveDirectory,
    OLLAMA_HOST: `127.0.0.1:${port}`,
    OLLAMA_NO_CLOUD: '1',
    OLLAMA_CONTEXT_LENGTH: String(CONTEXT_WINDOW_TOKENS),
  }
  const server = await startServer(ollama, ['serve'], env, port)
  writeFileSync(join(liveDirectory, 'Modelfile'), `FROM ${downloadWeights()}\n`)
  runCommand(ollama, ['create', 'live', '-f', join(liveDirectory, 'Modelfile')], { env })
  return { ...server, weights: /^FROM (.*)/m.exec(runCommand(ollama, ['show', 'live', '--modelfile'], { env }))[1] }
}

export async function startLlamaCpp(weights) {
  const port = await findFreePort()
  const args = [
    '-m',
    weights,
    '--host',
    '127.0.0.1',
    '--port',
    String(port),
    '-c',
    String(CONTEXT_WINDOW_TOKENS),
    '--offline',
  ]
  return startServer(installProgram('llama-server', 'llama.cpp'), args, process.env, port)
}
