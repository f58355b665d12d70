// Loads agents/NAME.md files: front matter with `description`, `model` and `tools`, followed by the system prompt.
import { join } from 'node:path'
import type { AgentDefinition } from '../api/host.ts'
import { createUsageError, formatSuggestion, messageOf } from '../lib/errors.ts'
import { paths } from '../lib/files/app-paths.ts'
import { readOptionalFile } from '../lib/files/read.ts'
import { agentsIn } from '../lib/formats/tool-files.ts'
import { isObject } from '../lib/json/json.ts'
import { type Config, listLayerDirectories } from './config.ts'

export function splitToolList(list: string): string[] {
  const names = list.match(/[^\s,("']+(\([^)]*\))?/g) ?? []
  return names.length === 1 && names[0]?.toLowerCase() === 'none' ? [] : names
}

function listAgentFiles(config: Config): Map<string, string> {
  const files = new Map<string, string>()
  for (const directory of listLayerDirectories(config, 'agents')) {
    for (const { name, file } of agentsIn(directory)) files.set(name, file)
  }
  return files
}

const TOOLS_KEY_PATTERN = /^(allowed[-_ ]?)?tools?$/
const DISALLOWED_KEY_PATTERN = /^(disallowed|denied|excluded?)[-_ ]?tools?$/i

function parseToolFlag(key: string, name: string, value: unknown): boolean {
  if (/^(true|yes|on|allow)$/i.test(String(value))) return true
  if (/^(false|no|off|deny)$/i.test(String(value))) return false
  throw new Error(`${key}.${name} must be true or false, received ${JSON.stringify(value)}`)
}

/** Parses a list of tool names, or the name-to-boolean mapping that some other agents use. */
function parseToolNames(key: string, value: unknown, expectedFlag = true): string[] {
  if (isObject(value))
    return Object.keys(value).filter((name) => parseToolFlag(key, name, value[name]) === expectedFlag)
  return expectedFlag ? splitToolList(String(value ?? '')) : []
}

async function readAgent(name: string, file: string): Promise<AgentDefinition> {
  try {
    const { readFrontMatter } = await import('../lib/formats/front-matter-fields.ts')
    const { fields, body, ignoredKeys } = await readFrontMatter(readOptionalFile(file) ?? '', 'agent')
    const { description, model } = fields
    const permissionMode = String(fields.permissionMode ?? 'default').toLowerCase()
    const keys = Object.keys(fields)
    // An empty list, or a list under an alias such as `allowed-tools`, must not enable every tool.
    const [toolsKey, ...otherToolsKeys] = keys.filter((key) => TOOLS_KEY_PATTERN.test(key))
    const rawTools = toolsKey && fields[toolsKey]
    const disabledEntries = parseToolNames('tools', rawTools, false)
    const disabledTools = disabledEntries.filter((name) => name !== '*')
    const isAllowlist = disabledEntries.includes('*') || disabledTools.length === 0
    const disallowedKeys = keys.filter((key) => DISALLOWED_KEY_PATTERN.test(key))
    if (!body.trim()) throw new Error('expected a system prompt after the front matter')
    if (/^[[{]/.test(String(model))) throw new Error(`model must be one name, received ${model}`)
    return {
      name,
      description: String(description ?? '').trim(),
      model: typeof model === 'string' && model.toLowerCase() !== 'inherit' ? model : undefined,
      tools: toolsKey && isAllowlist ? parseToolNames('tools', rawTools) : undefined,
      disallowedTools: [...disabledTools, ...disallowedKeys.flatMap((key) => parseToolNames(key, fields[key]))],
      isReadOnly: permissionMode === 'plan' || undefined,
      // The other modes approve calls, which an agent file cannot do.
      ignored: [
        ...ignoredKeys,
        ...otherToolsKeys,
        ...(/^(plan|default|manual)$/.test(permissionMode) ? [] : ['permissionMode']),
      ],
      system: body.trim(),
    }
  } catch (error) {
    throw createUsageError(`Invalid agent file ${file}: ${messageOf(error)}.`)
  }
}

export async function loadAgents(
  config: Config,
  warn: (message: string) => void,
  addDependency: (path: string) => void = () => {},
): Promise<AgentDefinition[]> {
  listLayerDirectories(config, 'agents').forEach(addDependency)
  const agents: AgentDefinition[] = []
  for (const [name, file] of listAgentFiles(config)) {
    addDependency(file)
    try {
      agents.push(await readAgent(name, file))
    } catch (error) {
      warn(messageOf(error))
    }
  }
  return agents
}

export async function findAgent(requestedName: string, config: Config): Promise<AgentDefinition> {
  const files = listAgentFiles(config)
  const name = requestedName.toLowerCase()
  const file = files.get(name)
  if (file) return readAgent(name, file)
  const names = [...files.keys()]
  const hint =
    names.length > 0 ? `Available agents: ${names.join(', ')}.` : `Create one in ${join(paths.config, 'agents')}.`
  throw createUsageError(`Agent "${requestedName}" not found.${await formatSuggestion(name, names)} ${hint}`)
}
