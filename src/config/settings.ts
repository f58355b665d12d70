// The types of config.yaml. schemas/config.json defines its keys.
import type { Json } from '../lib/json/json.ts'
import type { HookSource } from './claude-settings.ts'

export const apis = ['chat', 'responses', 'anthropic'] as const
export type Api = (typeof apis)[number]

/** USD per million tokens. */
export interface Rates {
  input: number
  output: number
  cached?: number
  cacheWrite?: number
}

export interface Price extends Rates {
  /** Higher rates for prompts of more than `above` tokens, in ascending order. Defined only in the model catalog. */
  tiers?: (Rates & { above: number })[]
}

export interface ProfileSettings {
  /** The preset that supplies defaults for omitted fields. */
  vendor?: string
  api?: string
  baseURL?: string
  apiKey?: string
  apiKeyCommand?: string
  apiVersion?: string
  model?: string
  contextWindow?: number
  /** The default tool names: `tools` for ordinary runs, and `filterTools` for filter jobs. */
  tools?: string[]
  filterTools?: string[]
  search?: boolean
  /** The idle timeout of a request, in seconds. */
  timeout?: number
  retries?: number
  fallback?: string
  headers?: Record<string, string>
  body?: Json
  price?: Price
}

export type PermissionSettings = Partial<Record<'allow' | 'ask' | 'deny', string[]>>

/** Additional keys are settings for tool files. */
export interface Settings extends Json {
  model?: string
  /** The cost limit per run, in USD. */
  maxCost?: number
  profiles?: Record<string, ProfileSettings>
  permissions?: PermissionSettings
  /** After the files are merged, the `hooks` of each one. */
  hooks?: HookSource[]
}

export const CONFIG_FORMAT_VERSION = 1
export const RULE_PATTERN = /^([\w*-]+)\s*(?:\((.*)\))?$/s
