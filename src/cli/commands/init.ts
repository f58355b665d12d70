// /init: configures a provider. Appends to the user's config files and never overwrites them.
import { appendFileSync, existsSync } from 'node:fs'
import { dirname, join } from 'node:path'
import { reloadFiles } from '../../agent/open.ts'
import { configureRequest } from '../../agent/request/configure.ts'
import type { TerminalIO } from '../../api/context.ts'
import { type Config, getUserConfigPath } from '../../config/config.ts'
import { Env } from '../../config/env.ts'
import { maskSecrets } from '../../config/secrets.ts'
import { CONFIG_FORMAT_VERSION } from '../../config/settings.ts'
import { createUsageError, messageOf } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { readOptionalFile } from '../../lib/files/read.ts'
import { createPrivateDirectory } from '../../lib/files/write.ts'
import { raceWithTimeout } from '../../lib/time.ts'
import { EndpointRegistry } from '../../providers/endpoint.ts'
import { CUSTOM_PROVIDER, chooseModel, LOCAL_PROVIDER } from '../../providers/model-selection.ts'
import { listModels } from '../../providers/models.ts'
import { vendors } from '../../providers/vendors.ts'
import type { App, TerminalPrompts } from '../app.ts'
import type { AppCommand } from './command.ts'

interface ProviderSetup {
  model: string
  variables: Record<string, string>
}

const LIST_MODELS_TIMEOUT_MS = 5000
const OTHER_MODEL_VALUE = ' '

/** Lists the models of `provider`, using the unsaved base URL and API key in `variables`. */
async function fetchProviderModels(
  provider: string,
  config: Config,
  variables: Record<string, string>,
): Promise<string[]> {
  const trimmedVariables = Object.fromEntries(Object.entries(variables).map(([name, value]) => [name, value.trim()]))
  const env = new Env([{ name: 'your answers', values: trimmedVariables }, ...config.env.sources])
  return (
    (await raceWithTimeout(
      LIST_MODELS_TIMEOUT_MS,
      listModels(new EndpointRegistry({ ...config, env }).get(provider)),
    )) ?? []
  )
}

async function promptForProviderSetup(
  { askSecret, askText, searchOptions }: TerminalPrompts,
  io: TerminalIO,
  config: Config,
): Promise<ProviderSetup> {
  const { env } = config
  const provider = await searchOptions(io, 'Which provider?', [
    ...Object.keys(vendors).map((value) => ({ value })),
    { value: CUSTOM_PROVIDER, hint: 'any OpenAI-compatible URL' },
    { value: LOCAL_PROVIDER, hint: 'no API key; downloads a model of 2 to 6 GB' },
  ])
  if (provider === LOCAL_PROVIDER) return { model: LOCAL_PROVIDER, variables: {} }
  const { keyVariable, urlVariable, baseURL, model } = vendors[provider] ?? {
    urlVariable: 'CHAT_BASE_URL',
    keyVariable: 'CHAT_API_KEY',
  }
  const variables: Record<string, string> = {}
  if (urlVariable && !baseURL && !env.get(urlVariable)) variables[urlVariable] = await askText(io, 'Base URL')
  if (keyVariable && !env.get(keyVariable)) variables[keyVariable] = await askSecret(io, `API key (${keyVariable})`)
  const availableModels = await fetchProviderModels(provider, config, variables).catch((error) => {
    io.output.write(`${io.visible(maskSecrets(`Cannot list the server's models: ${messageOf(error)}`))}\n`)
    return []
  })
  const choices = availableModels
    .toSorted((a, b) => Number(b === model) - Number(a === model))
    .map((value) => ({ value }))
  const selectedModel =
    choices.length > 0
      ? await searchOptions(io, 'Which model?', [...choices, { value: OTHER_MODEL_VALUE, label: 'other model' }])
      : OTHER_MODEL_VALUE
  const modelName =
    selectedModel === OTHER_MODEL_VALUE ? (await askText(io, 'Which model?', model)).trim() : selectedModel
  if (!modelName) throw createUsageError('The model name is empty, so no file was written. Run /init again.')
  return { model: `${provider}/${modelName}`, variables }
}

function appendToConfigFile(app: App, file: string, text: string): void {
  const existingText = readOptionalFile(file)
  createPrivateDirectory(dirname(file))
  appendFileSync(file, `${existingText && !existingText.endsWith('\n') ? '\n' : ''}${text}\n`, { mode: 0o600 })
  app.output.log.info(`${existingText === undefined ? 'Wrote' : 'Appended to'} ${file}`)
}

async function setUpProvider(app: App, modelArgument?: string): Promise<string> {
  const { config } = app.session
  if (!modelArgument && !app.hasTerminal)
    throw createUsageError('/init requires a model argument without a terminal: chat /init PROVIDER/MODEL')
  const modelSelection = modelArgument && (await chooseModel(modelArgument, config))
  // A local model file is stored as an absolute path.
  const requestedModel =
    modelSelection && modelSelection.provider === LOCAL_PROVIDER && modelArgument !== LOCAL_PROVIDER
      ? modelSelection.model
      : modelArgument
  const { model, variables } = requestedModel
    ? { model: requestedModel, variables: {} }
    : await app.showPrompt((prompts, io) => promptForProviderSetup(prompts, io, config))
  const envLines = Object.entries(variables).flatMap(([name, value]) =>
    value.trim() ? `${name}='${value.trim()}'` : [],
  )
  if (envLines.length > 0) appendToConfigFile(app, join(paths.config, '.env'), envLines.join('\n'))
  const file = getUserConfigPath(config.env)
  const modelSetting = `model: ${JSON.stringify(model)}`
  if (!existsSync(file)) appendToConfigFile(app, file, `version: ${CONFIG_FORMAT_VERSION}\n${modelSetting}`)
  else
    app.output.log.info(
      `${file} already exists and was not modified. To change the default model, set: ${modelSetting}`,
    )
  return model
}

export const initCommand: AppCommand = {
  command: 'init',
  description: 'Set up a provider',
  args: { model: { description: 'PROVIDER/MODEL; omit it to select interactively' } },
  completes: 'models',
  modifiesOtherState: true,
  async run([modelArgument], app) {
    const model = await setUpProvider(app, modelArgument)
    if (!app.isInteractive) return
    await reloadFiles(app.session)
    await configureRequest(app.session, { model }, 'reload')
  },
}

/** Returns the configured model, or undefined if the user declines the setup. */
export async function promptForFirstRunSetup(app: App): Promise<string | undefined> {
  const options = [
    { value: 'yes', label: 'Yes' },
    { value: 'no', label: 'No' },
  ]
  const choice = await app.showPrompt(({ selectOption }, io) =>
    selectOption(io, 'No model is configured. Set one up now?', options),
  )
  if (choice === 'no') return undefined
  const model = await setUpProvider(app)
  await reloadFiles(app.session)
  return model
}
