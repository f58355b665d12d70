// Moves a conversation to its profile's `fallback` model when the provider is unavailable.
import { createUsageError, messageOf } from '../../lib/errors.ts'
import { ProviderFailure } from '../../protocols/errors.ts'
import type { Endpoint } from '../../protocols/types.ts'
import { chooseModel, type ModelSelection } from '../../providers/model-selection.ts'
import { configureRequest } from '../request/configure.ts'
import { defersSchema, setOutputFormat } from '../request/edit-state.ts'
import { discoverContextWindow } from '../request/token-estimate.ts'
import type { Session } from '../session.ts'
import type { Turn } from '../turn.ts'

/** For this long after an outage, rows and subagents use the fallback without repeating the retries. */
const OUTAGE_TTL_MS = 60_000

export interface Fallback {
  /** In the form PROVIDER/MODEL. */
  model: string
  endpoint: Endpoint
}

async function resolveFallback(
  { config, endpoints }: Session,
  { provider, fallback = '' }: Endpoint,
): Promise<Fallback> {
  try {
    const selection: ModelSelection = await chooseModel(config.env.expand(fallback), config, provider)
    return { model: `${selection.provider}/${selection.model}`, endpoint: endpoints.getForModel(selection) }
  } catch (error) {
    throw createUsageError(`Invalid profiles.${provider}.fallback "${fallback}": ${messageOf(error)}`)
  }
}

/** Returns the fallback of the session's profile, then that profile's fallback, and so on until a model repeats. */
export async function listFallbacks(session: Session): Promise<Fallback[]> {
  const chain: Fallback[] = [{ model: session.qualifiedModel, endpoint: session.endpoint }]
  for (let { endpoint } = session; endpoint.fallback;) {
    const fallback = await resolveFallback(session, endpoint)
    if (chain.some(({ model }) => model === fallback.model)) break
    chain.push(fallback)
    endpoint = fallback.endpoint
  }
  return chain.slice(1)
}

async function switchModel({ session, schema }: Turn, model: string, failure: ProviderFailure): Promise<void> {
  const previousModel = session.qualifiedModel
  const hint = session.kind === 'main' ? ` Run /model ${previousModel} to return.` : ''
  session.emitNotice(`${failure.message} Falling back from ${previousModel} to ${model}.${hint}`)
  // Each protocol has its own field for the output format, so it is set again after the conversion.
  setOutputFormat(session)
  await configureRequest(session, { model, keepsSearch: true })
  setOutputFormat(session, defersSchema(session) ? undefined : schema)
  await discoverContextWindow(session)
}

/** Runs `sendRequest`, and again with each fallback for as long as it fails because the model is unavailable. */
export async function withFallback<Result>(turn: Turn, sendRequest: () => Promise<Result>): Promise<Result> {
  const { session } = turn
  // Resolved before the request, so that an invalid setting is reported before an outage needs it.
  for (const fallback of await listFallbacks(session)) {
    const { outages } = session.endpoint.cache
    let outage = session.kind === 'main' ? undefined : outages.get(session.model)
    if (!outage || Date.now() - outage.time > OUTAGE_TTL_MS) {
      try {
        return await sendRequest()
      } catch (failure) {
        if (!(failure instanceof ProviderFailure && failure.isUnavailable)) throw failure
        outage = { time: Date.now(), failure }
        outages.set(session.model, outage)
      }
    }
    await switchModel(turn, fallback.model, outage.failure)
  }
  return sendRequest()
}
