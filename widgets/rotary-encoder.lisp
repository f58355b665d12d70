; Turn a number up or down within a range. Returns the number.
(defcomponent rotary-encoder (title min max step value)
  (state
    (low (+ min))
    (high (if (= max nil) (+ low 100) (+ max)))
    (notch (or (abs step) 1))
    (current (clamp value low high))
    ; Rounding makes three steps of 0.1 come to 0.3.
    (tidy (fn (n) (if (= n (round n)) n (/ (round (* n 1e9)) 1e9))))
    (turn (fn (by) (set! current (clamp (tidy (+ current by)) low high)))))

  (view
    (when title (text title :accent))
    (flex-row :gap 1
      (text low :muted)
      (bar (ratio current low high) :width 24 :accent)
      (text high :muted)
      (text " " current :bold))
    (text "←/→ turn · Enter confirm · Esc cancel" :muted))

  (bind :right (turn notch))
  (bind :up (turn notch))
  (bind :left (turn (- notch)))
  (bind :down (turn (- notch)))
  (bind :enter (emit current)))
