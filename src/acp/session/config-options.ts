// The session's mode, model and reasoning effort, as the editor's menus.
import type * as acp from '@agentclientprotocol/sdk'
import type { Chat, Mode } from '../../index.ts'
import { INVALID_PARAMS, ProtocolError } from '../channel.ts'

const MODE_LABELS: Record<Mode, { name: string; description: string }> = {
  ask: { name: 'Ask', description: 'Edits and commands that write need approval' },
  auto: { name: 'Auto', description: 'Edits in the project and sandboxed commands need no approval' },
  'read-only': { name: 'Read-only', description: 'Investigate and plan, with no changes' },
}

type SelectOption = acp.SessionConfigOption & { type: 'select'; options: acp.SessionConfigSelectOption[] }

const toChoices = (values: string[]): acp.SessionConfigSelectOption[] => values.map((value) => ({ value, name: value }))

export class ConfigOptions {
  readonly #chat: Chat
  /** Accumulates, so that a model that is in no catalog stays in the menu after a switch. */
  readonly #models = new Set<string>()

  constructor(chat: Chat) {
    this.#chat = chat
  }

  list(): SelectOption[] {
    const { mode, model, think } = this.#chat.settings
    const choices = this.#chat.listChoices()
    for (const choice of choices.model) this.#models.add(choice)
    const modeChoices = choices.mode.map((value) => ({ value, ...MODE_LABELS[value] }))
    const modelChoices = toChoices([...this.#models])
    const type = 'select'
    return [
      { type, id: 'mode', name: 'Mode', category: 'mode', currentValue: mode, options: modeChoices },
      { type, id: 'model', name: 'Model', category: 'model', currentValue: model, options: modelChoices },
      {
        type,
        id: 'think',
        name: 'Reasoning effort',
        category: 'thought_level',
        currentValue: think,
        options: toChoices(choices.think),
      },
    ]
  }

  async set({ configId, value }: acp.SetSessionConfigOptionRequest): Promise<void> {
    const option = this.list().find(({ id }) => id === configId)
    if (!option)
      throw new ProtocolError(INVALID_PARAMS, `Invalid configId "${configId}". Expected mode, model or think.`)
    const values = option.options.map((choice: acp.SessionConfigSelectOption) => choice.value)
    if (typeof value !== 'string' || !values.includes(value)) {
      const expectedValues = configId === 'model' ? 'a listed model; /model accepts any' : values.join(', ')
      throw new ProtocolError(INVALID_PARAMS, `Invalid value "${value}" for ${configId}. Expected ${expectedValues}.`)
    }
    await this.#chat.configure({ [configId]: value })
  }
}
