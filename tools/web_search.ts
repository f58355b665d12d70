// Searches the web with the first service whose API key is set.
import type { Context, Host, Tool } from 'pipechat'
import { fetchJson, firstCharacters, invalidBytesNote, oneLine, startOrAll, withDeadline } from 'pipechat/kit'

const MAX_RESULTS = 8
const MAX_EXCERPT_CHARACTERS = 1000

interface SearchHit {
  url?: string
  title?: string | null
  publishedDate?: string
  highlights?: string[]
  description?: string
}

interface SearchService {
  name: string
  apiKeyVariable: string
  baseUrlVariable: string
  defaultBaseUrl: string
  path: string
  createHeaders(apiKey: string): Record<string, string>
  createBody(query: string): Record<string, unknown>
  /** The response field that contains the array of hits. */
  resultsField: string
}

const SERVICES: SearchService[] = [
  {
    name: 'Exa',
    apiKeyVariable: 'EXA_API_KEY',
    baseUrlVariable: 'EXA_BASE_URL',
    defaultBaseUrl: 'https://api.exa.ai',
    path: '/search',
    createHeaders: (apiKey) => ({ 'x-api-key': apiKey }),
    createBody: (query) => ({ query, numResults: MAX_RESULTS, type: 'auto', contents: { highlights: true } }),
    resultsField: 'results',
  },
  {
    name: 'Jina',
    apiKeyVariable: 'JINA_API_KEY',
    baseUrlVariable: 'JINA_BASE_URL',
    defaultBaseUrl: 'https://s.jina.ai',
    path: '/',
    createHeaders: (apiKey) => ({ authorization: `Bearer ${apiKey}`, 'x-respond-with': 'no-content' }),
    createBody: (query) => ({ q: query, num: MAX_RESULTS }),
    resultsField: 'data',
  },
]

async function searchWeb(service: SearchService, apiKey: string, query: string, context: Context): Promise<string> {
  const baseUrl = (context.env(service.baseUrlVariable) || service.defaultBaseUrl).replace(/\/+$/, '')
  if (!/^https?:\/\/./i.test(baseUrl)) throw new Error(`${service.baseUrlVariable} must be an http:// or https:// URL.`)
  const request = { method: 'POST', headers: service.createHeaders(apiKey), body: service.createBody(query) }
  const { status, data, text } = await withDeadline(context, (signal) =>
    fetchJson(context.request, baseUrl + service.path, { ...request, signal }),
  )
  const hits = status === 200 && extractHits(data, service.resultsField)
  if (!hits) {
    const hint = status === 401 || status === 403 ? ` Check ${service.apiKeyVariable}.` : ''
    throw new Error(`${service.name} returned HTTP ${status} with no results.${hint} ${createExcerpt(text, context)}`)
  }
  if (hits.length === 0) return 'Nothing was found.'
  const parts = hits.slice(0, MAX_RESULTS).map((hit) => formatHit(hit, context))
  if (text.includes('\ufffd')) parts.unshift(invalidBytesNote())
  return startOrAll(parts.join('\n\n'), context)
}

function extractHits(data: unknown, field: string): SearchHit[] | undefined {
  const list = (data as Record<string, unknown> | undefined)?.[field]
  return Array.isArray(list) ? list.filter((hit: SearchHit | null) => hit?.url) : undefined
}

const createExcerpt = (text: string, { mask }: Context): string =>
  firstCharacters(oneLine(mask(text)), MAX_EXCERPT_CHARACTERS)

function formatHit({ title, url, publishedDate, highlights, description }: SearchHit, context: Context): string {
  const lines = [title, url, publishedDate?.slice(0, 10), highlights?.join(' … ') ?? description]
  return lines.flatMap((line) => (line ? createExcerpt(line, context) : [])).join('\n')
}

export default function loadWebSearchTool(host: Host): Tool<{ query: string }>[] {
  for (const service of SERVICES) {
    const apiKey = host.env(service.apiKeyVariable)?.trim()
    if (!apiKey) continue
    return [
      {
        name: 'web_search',
        otherNames: ['WebSearch'],
        description: 'Search the web for titles, URLs and excerpts.',
        parameters: { type: 'object', properties: { query: { type: 'string' } }, required: ['query'] },
        readOnly: true,
        pre({ query }) {
          if (!query.trim()) throw new Error('`query` is empty. Expected search terms.')
          return { summary: query }
        },
        run: ({ query }, context) => searchWeb(service, apiKey, query, context),
      },
    ]
  }
  return []
}
