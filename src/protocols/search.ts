// What the core needs to know about a vendor's own web search. The implementation is in agent/search/.
import type { Json } from '../lib/json/json.ts'
import type { RequestBody } from './types.ts'

/** The name of the vendor's search in events, rules and tool lists. It replaces a tool file's tool of that name. */
export const SEARCH_NAME = 'web_search'
/** Lowercase. The second is Claude Code's. */
export const SEARCH_NAMES = [SEARCH_NAME, 'websearch']

/** A page that an answer cites. `title` is one line without control characters, and `url` is an HTTP(S) URL. */
export interface Source {
  title: string
  url: string
}

/** A completed search. `result` lists the pages found, or describes the failure. */
export interface Search {
  id: string
  query: string
  result: string
  failed?: boolean
}

/** Whether `tool`, an element of a request's `tools`, is any version of a vendor's search. */
export const isSearchTool = (tool: Json): boolean => /^(\w+:)?web_search/.test(String(tool.type))

export const getSearchTools = ({ tools }: RequestBody): Json[] =>
  Array.isArray(tools) ? tools.filter(isSearchTool) : []

export const hasSearchTool = (body: RequestBody): boolean => getSearchTools(body).length > 0

export const formatSources = (sources: Source[]): string =>
  ['Sources:', ...sources.map(({ title, url }, index) => `${index + 1}. ${title} <${url}>`)].join('\n')

export const appendSources = (text: string, sources?: Source[]): string =>
  sources ? `${text.trimEnd()}\n\n${formatSources(sources)}` : text
