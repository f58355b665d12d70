// /doctor: prints the source of each setting and tests the connection to the endpoint.

import { configureRequest } from '../../agent/request/configure.ts'
import { messageOf } from '../../lib/errors.ts'
import { paths } from '../../lib/files/app-paths.ts'
import { describeRuntime } from '../../lib/runtime/runtime.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import { formatUrl } from '../../providers/client.ts'
import { probeContextWindow } from '../../providers/context-window-probe.ts'
import { LOCAL_PROVIDER } from '../../providers/model-selection.ts'
import { describeContextWindowSource, listModels } from '../../providers/models.ts'
import { formatDuration } from '../../terminal/format-usage.ts'
import type { App } from '../app.ts'
import type { AppCommand } from './command.ts'

function getModelSource(app: App): string {
  const { env, settings } = app.session.config
  if (app.flags.model) return 'the -m flag'
  if (app.session.items.length > app.session.systemItemCount || app.isInteractive) return 'this conversation'
  if (env.get('CHAT_MODEL')) return `CHAT_MODEL in ${env.findSource('CHAT_MODEL')?.name}`
  return settings.model ? 'model in config.yaml' : "the provider's default"
}

export const doctorCommand: AppCommand = {
  command: 'doctor',
  description: 'Show the source of each setting and test the connection',
  opens: 'named',
  async run(_, app) {
    const { session } = app
    const { config } = session
    const printField = (name: string, value: string): void => app.output.print(`${name.padEnd(12)}${value}`)
    printField('runtime', describeRuntime())
    printField('config', config.files.join(', ') || `none in ${paths.config}`)
    printField(
      '.env',
      config.env.sources
        .slice(1)
        .map(({ name }) => name)
        .join(', ') || 'none',
    )
    printField('state', paths.state)
    printField('cache', paths.cache)
    printField('workspace', `${config.workspace} (${config.project ? 'trusted' : 'not trusted'})`)
    printField('tools', String(session.toolbox.list('tool').length))
    for (const [level, rules] of Object.entries(config.settings.permissions ?? {}))
      if (rules.length > 0) printField(level, rules.join(', '))
    for (const { name } of session.toolbox.list('check')) {
      const runCheck = async (): Promise<string> =>
        (await session.toolbox.load('check', name)).run(session.toolbox.host)
      printField(name, await runCheck().catch((error) => `the check failed: ${messageOf(error)}`))
    }

    if (!session.state.setup) await configureRequest(session, app.requestOptions)
    const { endpoint, model } = session
    printField('model', `${endpoint.provider}/${model}, from ${getModelSource(app)}`)
    if (endpoint.provider === LOCAL_PROVIDER) return printField('connection', 'none: the model runs in this process')
    printField('protocol', endpoint.api)
    printField('url', `${formatUrl(new URL(endpoint.baseURL))}, from ${endpoint.urlSource}`)
    const apiKey = await endpoint.key()
    printField(
      'key',
      apiKey ? `**** (${apiKey.length} characters), from ${endpoint.keySource}` : `none: ${endpoint.keySource}`,
    )
    const startTime = Date.now()
    const models = await listModels(endpoint).catch((error) => {
      if (error instanceof ProviderFailure && error.status === 404) return undefined
      throw error
    })
    const isListed = models?.some((name) => [model, `${model}:latest`, `models/${model}`].includes(name))
    const modelSummary = models
      ? `${models.length} models, ${isListed ? 'including' : 'but not'} this one`
      : 'the server has no model list, so the API key is untested'
    printField('connection', `responded in ${formatDuration(Date.now() - startTime)}; ${modelSummary}`)
    await probeContextWindow(endpoint, model)
    printField(
      'window',
      session.contextWindow
        ? `${session.contextWindow} tokens, from ${describeContextWindowSource(endpoint, model)}`
        : 'unknown',
    )
  },
}
