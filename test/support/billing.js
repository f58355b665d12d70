// Simulates the prompt caching rules that Anthropic and OpenAI document, at four bytes per token.
//   A prefix is cached only at a breakpoint, and only if it has at least 1,024 tokens.
//   A cached prefix is readable once the response to the request that wrote it has started.
//   Anthropic adds a breakpoint at the last block if the body has `cache_control`, looks back 20 blocks from each
//   breakpoint, and rejects more than four.
//   OpenAI, from GPT-5.6, adds one and looks back without limit, unless its mode is `explicit`. It writes the last four
//   breakpoints, and has a separate cache for each `prompt_cache_key`.
//   A vendor that routes by a header is assumed to route each value to a different cache, which is the worst case.
import { createHash } from 'node:crypto'

const MIN_CACHEABLE_TOKENS = 1024
const MAX_BREAKPOINTS = 4
const ROUTING_HEADERS = ['x-session-id', 'x-grok-conv-id', 'x-affinity', 'x-opencode-session']

const toContentParts = (content) => (Array.isArray(content) ? content : content ? [{ text: content }] : [])

function getRequestBlocks({ tools, system, instructions, messages, input }) {
  const toItemBlocks = ({ role, content, ...otherFields }) => [
    ...toContentParts(content).map((part) => ({ role, ...part })),
    ...(otherFields.tool_calls || otherFields.call_id ? [otherFields] : []),
    ...(otherFields.tools ?? []),
  ]
  return [...(tools ?? []), ...toContentParts(system ?? instructions), ...(messages ?? input).flatMap(toItemBlocks)]
}

function computePrefixes(body) {
  const hash = createHash('sha256').update(body.model)
  let tokenCount = 0
  return getRequestBlocks(body).map(({ cache_control, prompt_cache_breakpoint, type: _, ...block }) => {
    const text = JSON.stringify(block)
    tokenCount += Math.ceil(text.length / 4)
    return {
      tokens: tokenCount,
      id: hash.update(text).copy().digest('hex'),
      isMarked: Boolean(cache_control ?? prompt_cache_breakpoint),
    }
  })
}

/** `cacheRules` is 'anthropic' or 'openai'. `price` is in dollars per million tokens. */
export function createBilling(cacheRules, price) {
  const cachesByKey = new Map()
  const sentPrefixIds = new Set()
  const requests = []

  /** Returns the request's usage, and a callback that commits its cache writes when the response starts. */
  function recordRequest(body, output, headers = {}) {
    const cacheKey = JSON.stringify([body.prompt_cache_key, ...ROUTING_HEADERS.map((name) => headers[name])])
    const cachedPrefixIds = cachesByKey.getOrInsert(cacheKey, new Set())
    const prefixes = computePrefixes(body)
    const hasImplicitBreakpoint =
      cacheRules === 'anthropic' ? body.cache_control : body.prompt_cache_options?.mode !== 'explicit'
    const breakpointIndexes = prefixes.flatMap(({ isMarked }, index) =>
      isMarked || (hasImplicitBreakpoint && index === prefixes.length - 1) ? index : [],
    )
    if (cacheRules === 'anthropic' && breakpointIndexes.length > MAX_BREAKPOINTS)
      throw new Error('more than four cache markers')
    const lookbackBlocks = cacheRules === 'anthropic' ? 20 : hasImplicitBreakpoint ? Number.POSITIVE_INFINITY : 0
    const isCacheHit = ({ id }, index) =>
      cachedPrefixIds.has(id) &&
      breakpointIndexes.some((breakpointIndex) => index <= breakpointIndex && breakpointIndex - index <= lookbackBlocks)
    const cachedTokens = prefixes.findLast(isCacheHit)?.tokens ?? 0
    const writtenPrefixes = breakpointIndexes
      .slice(-MAX_BREAKPOINTS)
      .map((index) => prefixes[index])
      .filter(({ tokens: tokenCount }) => tokenCount >= MIN_CACHEABLE_TOKENS)
    const cacheWrite = Math.max(0, (writtenPrefixes.at(-1)?.tokens ?? 0) - cachedTokens)
    const usage = { input: prefixes.at(-1).tokens, cached: cachedTokens, cacheWrite, output }
    const repeatedPrefix = prefixes.findLast(
      ({ id, tokens: tokenCount }) => sentPrefixIds.has(id) && tokenCount >= MIN_CACHEABLE_TOKENS,
    )
    for (const { id } of prefixes) sentPrefixIds.add(id)
    requests.push({ usage, repeated: repeatedPrefix, prefixes })
    return { usage, begin: () => writtenPrefixes.map(({ id }) => cachedPrefixIds.add(id)) }
  }

  const computeCost = ({ input, cached: cachedTokens = 0, cacheWrite = 0, output }) =>
    ((input - cachedTokens - cacheWrite) * price.input +
      cachedTokens * price.cached +
      cacheWrite * price.cacheWrite +
      output * price.output) /
    1e6
  const sumCosts = (getUsage) => requests.reduce((total, request) => total + computeCost(getUsage(request)), 0)

  /** The lower bound: every repeated prefix is a cache hit, and only prefixes that are reused later are written. */
  function computeMinimumCost() {
    const reusedPrefixIds = new Set(requests.flatMap(({ repeated: repeatedPrefix }) => repeatedPrefix?.id ?? []))
    return sumCosts(({ usage, repeated: repeatedPrefix, prefixes }) => {
      const cachedTokens = repeatedPrefix?.tokens ?? 0
      const reusedTokens = prefixes.findLast(({ id }) => reusedPrefixIds.has(id))?.tokens ?? 0
      return { ...usage, cached: cachedTokens, cacheWrite: Math.max(0, reusedTokens - cachedTokens) }
    })
  }

  const getBill = () => ({
    paid: sumCosts(({ usage }) => usage),
    uncached: sumCosts(({ usage: { input, output } }) => ({ input, output })),
    least: computeMinimumCost(),
    requests: requests.length,
  })
  return { count: recordRequest, bill: getBill }
}

/** Creates a provider script that records each request in `billing` and returns `createReply(request)` after 5 ms. */
export const createBilledScript =
  (billing, createReply = () => ({ text: 'ok' })) =>
  async (request) => {
    const { usage, begin: commitCacheWrites } = billing.count(request.body, 20, request.headers)
    await new Promise((resolve) => setTimeout(resolve, 5))
    commitCacheWrites()
    return { ...createReply(request), usage }
  }
